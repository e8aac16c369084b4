"""Short programs to run with `python -m` and to copy from."""
