"""`cco bench`."""
