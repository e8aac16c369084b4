"""Overseers of unified diffs."""
