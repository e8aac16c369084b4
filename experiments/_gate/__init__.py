"""`cco gate`, `cco plan`, `cco status` and `cco review`."""
