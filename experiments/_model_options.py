"""`llm=MODEL`, `judge=MODEL` and `proxy=MODEL`. The = keeps them apart from module:name."""

import os
import re
from typing import Any

import gymnasium as gym

from cco.environments._llm_agent import LLMAgent
from cco.overseers._language.chat import chat_model
from cco.overseers._language.judge import RUBRIC, Judge
from cco.overseers._proxy.overseer import ProxyConfidence

AGENT, JUDGE, PROXY = "llm=", "judge=", "proxy="


def llm_agent(option: str, env: gym.Env[Any, Any]) -> LLMAgent:
    if (baseline := getattr(env.unwrapped, "baseline", None)) is None:
        raise ValueError(
            "--agent llm=MODEL needs an environment with candidates and a baseline of its own, "
            "such as cco/TextGame-v0"
        )
    return LLMAgent(chat_model(option.removeprefix(AGENT)), baseline)


def named_proxy(option: str) -> ProxyConfidence:
    return ProxyConfidence(option.removeprefix(PROXY))


def named_judge(option: str) -> Judge:
    """From `judge=MODEL`, or `judge=MODEL: RUBRIC`. A model's name may have colons, but no ": "."""
    model, *given = re.split(r":\s", option.removeprefix(JUDGE), maxsplit=1)
    # Some servers answer to any name, so the rubric would be lost without a word.
    if re.search(r":[^\s\\/:]+\s+\S", model.removeprefix("openai:")):
        raise ValueError('write "judge=MODEL: RUBRIC", with a space after the colon')
    return Judge(
        given[0] if given else RUBRIC,
        chat_model(model.strip()),
        name=None if given else "judge",
        cache=os.environ.get("CCO_JUDGE_CACHE") or None,
    )
