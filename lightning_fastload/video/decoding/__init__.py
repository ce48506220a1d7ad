"""From a container to chosen frames, with PyAV."""
