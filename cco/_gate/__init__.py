"""The tool-call gate: its decisions, its store, and the logs that it learns from."""
