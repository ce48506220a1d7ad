"""Random excerpts of WAV files."""
