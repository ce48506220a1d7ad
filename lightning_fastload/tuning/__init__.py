"""Sweeps of loader settings, and the environment check."""
