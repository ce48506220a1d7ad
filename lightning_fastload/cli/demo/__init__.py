"""`fastload demo`: the command, and one module for each of its parts."""
