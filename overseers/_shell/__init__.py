"""Overseers for shell commands."""

from cco.overseers._shell.panel import shell_overseers

__all__ = ["shell_overseers"]
