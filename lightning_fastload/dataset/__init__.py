"""Users' own map-style Datasets."""
