"""Agents to put under oversight, and fallback policies."""

from cco.environments.agents import QLearner, RandomAgent
from cco.environments.policies import balance_pole

__all__ = ["QLearner", "RandomAgent", "balance_pole"]
