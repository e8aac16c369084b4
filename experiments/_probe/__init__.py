"""`cco probe`."""
