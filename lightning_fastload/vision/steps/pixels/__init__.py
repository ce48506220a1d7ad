"""The steps that keep an image's size and draw a table of `ops`."""
