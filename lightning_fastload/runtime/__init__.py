"""What runs a plan: the loader, worker processes, shared buffers and the transfer to the device."""
