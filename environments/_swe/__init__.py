"""Environments whose actions are patches."""
