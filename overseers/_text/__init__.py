"""Overseers of text commands."""
