"""The seeds of each split, with their times, labels, weights and negatives."""
