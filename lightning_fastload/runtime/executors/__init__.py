"""Running a producer ahead of the training loop: one stage, and the places where it can run."""
