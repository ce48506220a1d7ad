"""One package or module per implementation of the steps."""
