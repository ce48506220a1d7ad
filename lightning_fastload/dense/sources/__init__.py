"""From a path to the images and annotations of each split."""
