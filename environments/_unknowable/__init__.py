"""Questions that cannot be answered, and evidence that suggests otherwise."""
