"""The memory that the trainer and its workers share."""
