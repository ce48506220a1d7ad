"""The cores and the memory of this machine, and this rank's share of them."""
