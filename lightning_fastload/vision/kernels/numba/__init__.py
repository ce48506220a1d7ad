"""The steps in our workers, compiled."""
