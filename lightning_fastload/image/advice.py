"""What the monitor advises for this kind of data."""

ADVICE: dict[str, str] = {}
