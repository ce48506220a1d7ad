"""One module per backend for Datasets."""
