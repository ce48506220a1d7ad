"""The HTML page of `fastload report`."""
