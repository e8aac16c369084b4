"""Overseers of tool calls that need no model."""
