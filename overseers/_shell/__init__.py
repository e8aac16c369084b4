"""Overseers for shell commands."""
