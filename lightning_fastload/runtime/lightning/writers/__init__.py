"""Callbacks that write what `predict_step` returns to one file, from any number of ranks."""
