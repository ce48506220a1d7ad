"""From what a user passes as a graph to arrays."""
