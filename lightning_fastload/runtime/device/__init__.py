"""Which device a rank feeds, and how batches get there."""
