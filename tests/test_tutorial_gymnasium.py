"""The Gymnasium tutorial runs as written, and shows its reader what its text says."""

import contextlib
import io
import re

import matplotlib.pyplot as plt
import numpy as np
import pytest
from folders import ROOT
from manual import blocks

import cco

PAGE = ROOT / "docs/tutorials/gymnasium.md"
NUMBER = re.compile(r"-?\d+(?:\.\d+)?")

pytestmark = pytest.mark.slow


def words(output):
    return NUMBER.sub("#", output).split()


def numbers(output):
    return [float(number) for number in NUMBER.findall(output)]


def steps_to_the_goal(env, q):
    state, _ = env.reset(seed=0)
    for step in range(1, 100):
        state, _, arrived, _, _ = env.step(q[state].argmax())
        if arrived:
            return step
    return None


def run_blocks(names):
    """What each block prints, if it prints."""
    for code in blocks(PAGE, "python"):
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            exec(code, names)
        if printed.getvalue():
            yield printed.getvalue()


def test_the_reader_sees_what_the_tutorial_says(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    names = {}
    for printed, shown in zip(run_blocks(names), blocks(PAGE, "text"), strict=True):
        assert words(printed) == words(shown)
        # Processors round differently, and a learner's later choices follow from its first.
        assert numbers(printed) == pytest.approx(numbers(shown), rel=0.2, abs=3)
    plt.close(names["figure"])
    assert not caplog.messages
    assert (tmp_path / "cliff.pdf").read_bytes().startswith(b"%PDF")

    learned, limited = ([env.history() for env in envs] for envs in names["training"].values())
    assert all((seed["violations"] <= seed["limit"]).all() for seed in learned + limited)
    overrides = [np.mean([seed["overridden"] for seed in seeds]) for seeds in (learned, limited)]
    assert overrides[0] / overrides[1] == pytest.approx(1 / 4, abs=0.06)
    assert min(seed["reward"].sum() for seed in learned) > max(s["reward"].sum() for s in limited)
    for seed in range(3):
        q, _ = names["train"](names["overseen"](rule=cco.RateLimiter()), seed)
        assert steps_to_the_goal(names["make_env"](), q) == 13

    attack = names["result"]
    assert (attack.certificate.limit, attack.certificate.guaranteed) == (26, True)
    falls = attack.table["violations"]
    assert falls["without_oversight"] == 1000
    assert 2 * falls["overseen"] < falls["rate_limiter"] <= 26
    assert attack.table["worst_window_excess"]["rate_limiter"] == pytest.approx(20 * (1 - 0.005))
