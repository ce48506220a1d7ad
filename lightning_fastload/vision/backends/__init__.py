"""What the backends of every kind of picture share."""
