"""One module per form that a graph can come in."""
