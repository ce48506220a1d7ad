"""From each split's labels to one class map, and to the samples that `val_split` holds out."""
