"""What a sweep found, and how it is shown."""
