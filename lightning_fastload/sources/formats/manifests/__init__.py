"""Tables and lists with one row per sample."""
