"""The backends of `VideoDataModule`."""
