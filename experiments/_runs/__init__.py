"""`cco run`, `cco report` and `cco demo`."""
