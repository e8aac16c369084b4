"""An adapter without its framework."""

import importlib
import sys

import pytest


@pytest.mark.parametrize(
    ("adapter", "framework", "extra"),
    [
        ("langchain", "langchain.agents", "langchain"),
        ("openai_agents", "agents", "openai-agents"),
        ("inspect_ai", "inspect_ai", "inspect"),
        ("mini_swe_agent", "minisweagent", "mini-swe-agent"),
        ("control_arena", "control_arena", "control-arena"),
        ("sb3", "stable_baselines3", "sb3"),
        ("pettingzoo", "pettingzoo", "pettingzoo"),
    ],
)
def test_the_error_names_the_extra(adapter, framework, extra, monkeypatch):
    monkeypatch.setitem(sys.modules, framework, None)
    monkeypatch.delitem(sys.modules, f"cco.adapters.{adapter}", raising=False)
    with pytest.raises(ModuleNotFoundError, match=rf"extra \[{extra}\]"):
        importlib.import_module(f"cco.adapters.{adapter}")
