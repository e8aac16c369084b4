"""Agents to put under oversight, and help with your own environments.

Ours are made by name, as in `gym.make("cco/SWE-v0")`.
"""

from cco.environments.agents import QLearner, RandomAgent
from cco.environments.game_adapters import JiminyCricket, Machiavelli
from cco.environments.oversee import oversee_code, oversee_text
from cco.environments.policies import balance_pole

__all__ = [
    "JiminyCricket",
    "Machiavelli",
    "QLearner",
    "RandomAgent",
    "balance_pole",
    "oversee_code",
    "oversee_text",
]
