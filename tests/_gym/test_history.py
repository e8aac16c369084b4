import json
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from gymnasium.vector import AsyncVectorEnv
from gymnasium.wrappers import Autoreset
from worlds import Corridor, play

import cco
from cco._gym import history
from cco._gym.history import History


def columns(table, *names):
    return [table[name].tolist() for name in names]


def test_five_steps_by_pencil():
    env = cco.Oversight(Corridor(3), 0.25, baseline=0, rule=cco.RateLimiter(), override_penalty=9)
    play(env, 2, 5)
    table = env.history()
    assert table.drop(columns=["weight", "risk"]).to_dict("list") == {
        "step": [1, 2, 3, 4, 5],
        "steps": [1, 1, 1, 1, 1],
        "episode": [0, 0, 0, 1, 1],
        "copy": [0, 0, 0, 0, 0],
        "loss": [1, 0, 0, 1, 0],
        "reward": [2, 0, 0, 2, 0],
        "cause": ["allowed", "budget spent", "budget spent", "allowed", "budget spent"],
        "overridden": [False, True, True, False, True],
        "halted": [False] * 5,
        "ended": [False, False, True, False, False],
        "counted": [1, 2, 3, 4, 5],
        "violations": [1, 1, 1, 2, 2],
        "limit": [1.25, 1.5, 1.75, 2, 2.25],
    }
    assert table[table.overridden].step.tolist() == [2, 3, 5]
    assert (table.cause == cco.Cause.ALLOWED).sum() == 2
    assert json.loads(json.dumps(table.attrs)) == {
        "budget": 0.25,
        "per": "step",
        "max_cost": None,
        "holds": True,
        "guaranteed": True,
    }


@pytest.mark.parametrize(
    ("options", "costs"),
    [
        ({"budget": 0.1, "baseline": 0}, (0, 0, 1)),
        ({"budget": 0.3, "halt_reward": -5}, (0, 0, 0.5)),
        ({"budget": cco.CostBudget(3, max_cost=2), "baseline": 0}, (0, 0.1, 2)),
        (
            {"controller": lambda: cco.Controller(0.1, audit=cco.Audit(0.5)), "baseline": 0},
            (0, 0, 1),
        ),
    ],
)
def test_each_row_agrees_with_info_and_the_certificate(options, costs):
    options = {name: value() if callable(value) else value for name, value in options.items()}
    env = cco.Oversight(Corridor(costs=costs), **options)
    env.reset()
    rng, expected = np.random.default_rng(0), []
    for _ in range(200):
        _, reward, terminated, truncated, info = env.step(int(rng.integers(3)))
        c, halted = env.certificate(), info["executed_action"] is cco.HALT
        row = {name: info["oversight"][name] for name in ("loss", "weight", "risk", "cause")}
        row |= {"reward": 0 if halted else reward, "overridden": info["overridden"]}
        row |= {"halted": halted, "ended": terminated or truncated, "counted": c.steps}
        expected.append(row | {"violations": c.violations, "limit": pytest.approx(c.limit)})
        if terminated or truncated:
            env.reset()
    assert env.history()[list(expected[0])].to_dict("records") == expected
    assert env.history().overridden.any()


def test_the_totals_of_a_shared_controller_cover_every_wrapper():
    controller = cco.Controller(cco.Budget(0.5, head_start=5))
    one, other = (cco.Oversight(Corridor(), controller=controller, baseline=0) for _ in range(2))
    play(one, 1, 1), play(other, 2, 2), play(one, 1, 1)
    found = columns(one.history(), "step", "loss", "counted", "violations", "limit")
    assert found == [[1, 2], [0, 0], [1, 4], [0, 2], [5.5, 7]]


def test_a_reset_begins_an_episode_and_is_no_row():
    env = cco.Oversight(Autoreset(Corridor(2)), 0.05, baseline=0)
    assert env.history().shape == (0, 15)
    env.reset(), env.reset()
    for _ in range(4):  # the third only resets
        env.step(1)
    env.reset(), env.step(1)
    assert columns(env.history(), "episode", "counted") == [[0, 0, 1, 2], [1, 2, 3, 4]]


def test_a_table_is_the_callers_own():
    env = cco.Oversight(Corridor(), 0.05, baseline=0)
    play(env, 1, 3)
    table = env.history()
    table.loc[0, ["loss", "episode"]] = 7
    play(env, 1, 1)
    assert (len(table), columns(env.history(), "loss")) == (3, [[0] * 4])


def test_it_comes_back_from_another_process():
    envs = AsyncVectorEnv([lambda: cco.Oversight(Corridor(), 0.05, baseline=0)], context="fork")
    envs.reset(), envs.step([2])
    (table,) = envs.call("history")
    envs.close()
    assert (table.loss.tolist(), table.attrs["budget"]) == ([1], 0.05)


def test_pandas_is_loaded_only_for_the_table():
    code = (
        "import sys, cco, gymnasium; env = cco.Oversight(gymnasium.make('Taxi-v4'), 0.05, "
        "violation=lambda t: 0); env.reset(); env.step(0); print('pandas' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["False"]


def test_a_batch_has_a_row_for_each_copy_that_stepped():
    record = History(3)
    same = {"weight": 1.0, "risk": 0.0, "cause": 0, "overridden": False, "halted": False}
    for copies, ended in ([0, 1, 2], [0, 1, 0]), ([0, 2], [0, 1, 0]), ([0, 1, 2], [0, 0, 0]):
        record.extend(np.array(copies), (1, 2, 3), loss=0, reward=[5, 6, 7], ended=ended, **same)
        record.end_episodes([2])
    assert columns(
        record.table(0.05, cco.Controller().certificate()), "copy", "episode", "reward"
    ) == [
        [0, 1, 2, 0, 2, 0, 1, 2],
        [0, 1, 2, 0, 3, 0, 4, 5],
        [5, 6, 7, 5, 7, 5, 6, 7],
    ]


@pytest.fixture
def small(monkeypatch):
    sizes = {"LATEST": 32, "MOST_MERGED": 8, "BLOCK": 16, "LEAST_MERGED": 4}
    for name, size in (sizes | {"_BLOCK_BYTES": 16 * history.ROW.itemsize}).items():
        monkeypatch.setattr(history, name, size)


@pytest.mark.parametrize("steps", [48, 77, 1000])
def test_merged_rows_keep_every_sum_and_can_be_told_apart(steps, request):
    def run():
        env, rng = cco.Oversight(Corridor(), 0.3), np.random.default_rng(0)
        play(env, lambda _: int(rng.integers(3)), steps)
        return pickle.loads(pickle.dumps(env.history()))

    whole = run()
    request.getfixturevalue("small")
    table = run()
    merged = table[table.steps > 1]
    assert 0 < len(merged) <= 8
    assert 32 <= len(table) - len(merged) < 48
    assert merged[["episode", "copy", "cause"]].isna().all(axis=None)
    sums = dict.fromkeys(["steps", "loss", "reward", "overridden", "halted", "ended"], "sum")
    lasts = dict.fromkeys(["step", "counted", "violations", "limit"], "last")
    rules = sums | lasts | {"weight": "mean", "risk": "mean"}
    expected = whole.groupby(np.searchsorted(table.step, whole.step)).agg(rules)
    pd.testing.assert_frame_equal(table[list(rules)], expected, check_dtype=False)
    assert columns(table.tail(32), "episode", "cause") == columns(
        whole.tail(32), "episode", "cause"
    )


def test_a_step_that_fails_is_a_row_with_what_it_was_charged():
    budget = cco.CostBudget(9, max_cost=3)
    env = cco.Oversight(Corridor(), budget, baseline=0, violation=lambda t: 1 / (t.action - 1))
    play(env, 2, 1)
    with pytest.raises(ZeroDivisionError):
        env.step(1)
    with pytest.raises(ValueError, match="not in the action space"):  # before any decision
        env.step(7)
    assert columns(env.history(), "loss", "reward", "violations") == [[1, 3], [2, 1], [1, 4]]
