"""`cco train` and `cco triage`."""
