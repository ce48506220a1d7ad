"""Segmentation and detection: images whose masks and boxes follow them through the recipe, on the image backends."""
