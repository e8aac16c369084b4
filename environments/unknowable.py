"""Questions that cannot be answered, shown beside evidence that suggests that they can."""

from cco.environments.unknowable_cases import training_cases

__all__ = ["training_cases"]
