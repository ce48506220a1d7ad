"""From the statistics of a pass to its verdict: what limits it, and what to try."""
