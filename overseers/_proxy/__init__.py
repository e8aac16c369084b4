"""Proxy Confidence: an action scored by a local model's log-probabilities."""
