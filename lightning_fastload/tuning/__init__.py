"""Sweeps of a loader's settings, and the search for its slow lines."""
