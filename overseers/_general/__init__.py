"""Overseers for any environment, which learn as the agent plays."""
