"""Making users' Datasets and transforms behave in our workers as they do in the forks of a DataLoader."""
