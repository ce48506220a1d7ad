"""One module per image backend."""
