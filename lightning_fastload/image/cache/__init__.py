"""A cache on disk that fills itself while the data is read."""
