"""Drawing neighbours and gathering their rows, on the host and on a device."""
