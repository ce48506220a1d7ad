"""One module per way of writing objects down."""
