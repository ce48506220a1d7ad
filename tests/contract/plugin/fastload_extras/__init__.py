"""Adds a backend, a source format and a kind of data."""
