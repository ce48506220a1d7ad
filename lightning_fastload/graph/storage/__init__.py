"""From a source to a graph that is ready to sample, shared between splits and between ranks."""
