"""Hugging Face's layouts: Parquet with the files inside, folders with a metadata table, and `datasets` objects."""
