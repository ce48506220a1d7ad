"""Samples that lie within larger files: tar shards, zip files, Parquet and Arrow."""
