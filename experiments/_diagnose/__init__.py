"""`cco diagnose`."""
