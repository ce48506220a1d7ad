"""From the times of steps to the figures of a pass. Nothing here reads a clock, so any timeline can be scripted."""
