"""Adversaries, and the streams and wrapper in which they play."""
