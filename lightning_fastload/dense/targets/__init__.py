"""From annotations and draws to the masks and boxes of a batch."""
