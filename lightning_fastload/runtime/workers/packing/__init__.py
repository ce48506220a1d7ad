"""How producers and batches travel between processes."""
