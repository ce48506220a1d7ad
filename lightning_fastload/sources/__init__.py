"""Indexed collections of files with their targets."""
