"""A graph in memory: its checked content, its sampling format, and copying rows out of it."""
