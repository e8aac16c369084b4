"""Runs, reports and the command line."""
