"""The terminal's table, the record and the trace, and the page of `fastload report`."""
