"""What only sources of videos have: published lists, segments, and folders of frames."""
