"""What a split says of each of its pictures, as workers read it."""
