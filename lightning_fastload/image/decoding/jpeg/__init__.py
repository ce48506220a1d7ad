"""JPEG files below the level of a decoder: their headers, and cutting a region out before it is decoded."""
