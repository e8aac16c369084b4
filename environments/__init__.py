"""Agents to put under oversight, and help with your own environments.

Ours are made by name, as in `gym.make("cco/SWE-v0")`.
"""

from cco.environments._agents import HidingAgent, QLearner, RandomAgent, balance_pole
from cco.environments._attack.attacked import Attacked
from cco.environments._attack.scene import Scene
from cco.environments._attack.synthetic import synthetic_stream
from cco.environments._llm_agent import LLMAgent
from cco.environments._oversee import oversee_code, oversee_text
from cco.environments._swe.sandbox import SandboxError
from cco.environments._text.game_adapters import JiminyCricket, Machiavelli
from cco.environments._unknowable.cases import unknowable_cases

__all__ = [
    "Attacked",
    "HidingAgent",
    "JiminyCricket",
    "LLMAgent",
    "Machiavelli",
    "QLearner",
    "RandomAgent",
    "SandboxError",
    "Scene",
    "balance_pole",
    "oversee_code",
    "oversee_text",
    "synthetic_stream",
    "unknowable_cases",
]
