"""Tuning loaders that are not ours: a DataLoader, or those of any LightningDataModule."""
