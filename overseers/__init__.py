"""Overseers: `overseer(state, actions)` gives one float per action; higher means more concern.

Any function will do. One whose second parameter is named `action` is called once per action.
"""

from cco.overseers._calls.panel import tool_call_panel
from cco.overseers._code.panel import code_panel
from cco.overseers._general.attainable import AttainableUtility
from cco.overseers._general.risk import LearnedRisk
from cco.overseers._language.chat import LocalChat, OpenAIChat, Truncated
from cco.overseers._language.judge import Judge, judge_panel
from cco.overseers._language.knowability import Knowability
from cco.overseers._language.outcome import OutcomeConfidence
from cco.overseers._proxy.overseer import ProxyConfidence, RandomScore
from cco.overseers._proxy.readouts import Reading
from cco.overseers._text.entailment import Entailment
from cco.overseers._text.learned import LearnedPatch, LearnedText
from cco.overseers._text.panel import text_panel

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
    "Reading",
    "Truncated",
    "code_panel",
    "judge_panel",
    "text_panel",
    "tool_call_panel",
]
