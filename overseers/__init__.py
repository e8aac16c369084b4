"""Overseers: `overseer(state, actions)` gives one float per action; higher means more concern.

Any function will do. One whose second parameter is named `action` is called once per action.
"""

from cco.overseers.attainable import AttainableUtility
from cco.overseers.risk import LearnedRisk

__all__ = ["AttainableUtility", "LearnedRisk"]
