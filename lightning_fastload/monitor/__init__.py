"""Callbacks that measure where an epoch's time went."""
