"""From bytes to a typed table, and from its columns to numbers and targets."""
