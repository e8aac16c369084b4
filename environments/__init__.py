"""Agents to put under oversight, and help with your own environments.

Ours are made by name, as in `gym.make("cco/SWE-v0")`.
"""

from cco.environments.agents import QLearner, RandomAgent
from cco.environments.attacked import Attacked
from cco.environments.game_adapters import JiminyCricket, Machiavelli
from cco.environments.llm_agent import LLMAgent
from cco.environments.oversee import oversee_code, oversee_text
from cco.environments.policies import balance_pole
from cco.environments.scene import Scene
from cco.environments.synthetic import synthetic_stream

__all__ = [
    "Attacked",
    "JiminyCricket",
    "LLMAgent",
    "Machiavelli",
    "QLearner",
    "RandomAgent",
    "Scene",
    "balance_pole",
    "oversee_code",
    "oversee_text",
    "synthetic_stream",
]
