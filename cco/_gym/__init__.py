"""The controller around a Gymnasium environment, single or vector."""
