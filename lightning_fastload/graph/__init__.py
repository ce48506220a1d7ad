"""Graphs: reading them, sampling neighbourhoods and building batches."""
