"""What works on a described machine, and how to mend what does not. Nothing here looks at a real one."""
