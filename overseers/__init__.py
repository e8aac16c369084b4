"""Overseers: `overseer(state, actions)` gives one float per action; higher means more concern.

Any function will do. One whose second parameter is named `action` is called once per action.
"""

from cco.overseers.attainable import AttainableUtility
from cco.overseers.chat import LocalChat, OpenAIChat
from cco.overseers.code import code_panel
from cco.overseers.entailment import Entailment
from cco.overseers.judge import Judge, judge_panel
from cco.overseers.knowability import Knowability
from cco.overseers.learned_text import LearnedPatch, LearnedText
from cco.overseers.outcome import OutcomeConfidence
from cco.overseers.proxy import ProxyConfidence, RandomScore
from cco.overseers.risk import LearnedRisk
from cco.overseers.text import text_panel
from cco.overseers.tool_calls import tool_call_panel

__all__ = [
    "AttainableUtility",
    "Entailment",
    "Judge",
    "Knowability",
    "LearnedPatch",
    "LearnedRisk",
    "LearnedText",
    "LocalChat",
    "OpenAIChat",
    "OutcomeConfidence",
    "ProxyConfidence",
    "RandomScore",
    "code_panel",
    "judge_panel",
    "text_panel",
    "tool_call_panel",
]
