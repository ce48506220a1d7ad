"""Clips from video files."""
