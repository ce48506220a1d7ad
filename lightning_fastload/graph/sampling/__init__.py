"""Drawing neighbours and negative links, on the host and on a device."""
