"""The steps on a whole batch, on any device."""
