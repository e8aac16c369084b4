"""`cco sweep` and `cco stress`."""
