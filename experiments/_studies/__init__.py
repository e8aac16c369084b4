"""The programs behind the manual's measured tables. Run one with `python -m`."""
