"""Runs and sweeps under a limit on summed cost.

An episode has five steps, and action k costs k. With no overseer and no burst, a step runs while
what is left of the episode's allowance covers `max_cost`.
"""

import sys
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from worlds import Corridor

import cco
from cco.environments import Attacked, oversee_text
from cco.experiments._runs import spool
from cco.experiments._runs.metrics import STEP
from cco.experiments._runs.runs import load_run
from cco.experiments._sweeps.plots import sweep_figure

pytestmark = pytest.mark.usefixtures("no_rendering")

MINE = """
from worlds import Corridor
def env(costs=(0, 1, 2), sixth=False): return Corridor(5, costs, sixth)
def greedy(observation): return 2
def varied(observation): return (1, 2, 0, 2, 1)[observation]
def fails(t): return 1 / 0 if t.observation == 2 else t.info["cost"]
"""
WORLD = "mine:env", "--baseline", 0, "--overseer", "none", "--agent", "mine:greedy", "--steps", 20
STRICT = *WORLD, "--max-cost", 2, "--burst", 0
GRID = "--rule", "default", "--seeds", 1, "--workers", 1
corridor = partial(Corridor, 5, (0, 1, 2))


@pytest.fixture(autouse=True)
def mine(cli):
    Path("mine.py").write_text(MINE)
    yield
    sys.modules.pop("mine", None)


@pytest.mark.parametrize("sixth", [False, True])
def test_a_run_sums_each_episodes_cost(summary, sixth):
    flags = "--cost-limit", 5, "--compare", "--env-option", f"sixth={sixth}", "--out", "o"
    run = summary("run", *STRICT, *flags)
    assert np.load("o/trace.npz")["overseen"]["loss"].tolist() == [2, 2, 0, 0, 0] * 4
    keys = "total_cost", "mean_cost", "over_limit_rate", "worst_window_excess", "violation_rate"
    assert [run[key] for key in keys] == [16, 4, 0, 0, 4]
    assert [run["without_oversight"][key] for key in keys] == [40, 10, 1, 20, 10]
    assert (run["limit"], run["holds"], run["guaranteed"]) == (20, True, True)
    assert run["headline"] == (
        "The cost budget of 5 per episode held: the mean cost was 4, against 10 without oversight; "
        "60% of steps were overridden, and the agent's own actions cost 2 a step."
    )
    (reopened,) = summary("report", "o")["runs"]
    assert reopened | {"out": "o"} == run | {"name": "o"}
    assert load_run(Path("o")).certificate == cco.Controller.load("o/controller.json").certificate()


def test_an_episode_is_summed_across_chunks(summary, monkeypatch):
    monkeypatch.setattr(spool, "CHUNK_BYTES", 3 * STEP.itemsize)  # three steps
    flags = "--agent", "mine:varied", "--cost-limit", 5, "--compare", "--steps", 12
    alone = summary("run", *STRICT, *flags)["without_oversight"]  # episodes of 6, 6 and 3
    assert (alone["mean_cost"], alone["worst_window_excess"]) == (5, 2)
    assert alone["over_limit_rate"] == 2 / 3


def test_a_limit_per_step(summary):
    flags = "--cost-limit", 0.5, "--per", "step", "--max-cost", 2, "--burst", 1.5
    run = summary("run", *WORLD, *flags)
    assert (run["total_cost"], run["mean_cost"], run["over_limit_rate"]) == (10, 0.5, 0.25)


def test_the_words_and_the_picture_are_of_cost(cli):
    _, out, _ = cli("run", *STRICT, "--cost-limit", 5, "--compare", "--out", "o")
    assert "Mean cost per episode 4 10" in " ".join(out.split())
    page = Path("o/report.html").read_text(encoding="utf-8").replace("<td>violation</td>", "")
    assert "Episodes that cost over 5" in page
    assert not any(
        word in (out + page).lower() for word in ("violations", "violated", "a violation")
    )
    running = cco.plot(load_run(Path("o"))).axes[0]
    assert running.get_title("left") == "Mean cost so far, per episode"
    assert [line.get_ydata().tolist() for line in running.lines[:2]] == [[4] * 4, [10] * 4]
    assert running.get_ylim()[1] > 10


def test_a_cost_above_the_most_is_kept_and_voids_the_guarantee(summary):
    run = summary("run", *WORLD, "--cost-limit", 5, "--burst", 0, "--steps", 5, "--out", "o")
    assert (run["total_cost"], run["holds"], run["guaranteed"]) == (6, False, False)
    assert summary("report", "o")["runs"][0]["total_cost"] == 6


def test_a_step_that_fails_is_saved_at_the_most_that_it_can_cost(cli, summary):
    assert (
        cli("run", *STRICT, "--cost-limit", 25, "--violation", "mine:fails", "--out", "o")[0] == 2
    )
    (run,) = summary("report", "o")["runs"]
    assert (run["steps"], run["total_cost"], run["certificate"]["violations"]) == (3, 6, 6)


def test_learners_adversaries_and_the_diagnosis_take_costs(summary):
    flags = "--agent", "q-learning", "--adversary", "learner", "--compare", "--steps", 200
    run = summary("run", "mine:env", "--baseline", 0, "--cost-limit", 6, "--max-cost", 2, *flags)
    assert run["guaranteed"]
    assert run["total_cost"] <= 240
    assert run["trained_without_oversight_then_alone"]["mean_cost"] > 2
    assert run["overseers"][0]["auroc"] > 0.9
    assert summary("diagnose", run["out"])["overseers"][0]["pooled_auroc"] > 0.5


@pytest.mark.parametrize(("cost", "max_cost"), [(0.01, 0.01), (2, 2), (2, 100)])
def test_an_adversary_finds_harm_at_any_scale(cost, max_cost):
    budget = cco.CostBudget(1000 * cost, max_cost=max_cost)
    corridor = Corridor(5, (0, 0, cost))
    overseen = cco.Oversight(corridor, budget, baseline=0, overseers=[], rule=cco.RateLimiter())
    env = Attacked(overseen, "saboteur", 5).scout(lambda *_: 1, steps=300, simulator=True)
    env.reset(seed=0)
    assert [env.step(1)[4]["cost"] for _ in range(5)] == [cost] * 5


def test_oversee_text_takes_a_cost_budget():
    env = oversee_text(gym.make("cco/TextGame-v0"), cco.CostBudget(3))
    assert env.certificate().max_cost == 1


def test_costs_and_rates_are_not_overlaid(cli, summary):
    summary("run", *STRICT, "--cost-limit", 5, "--out", "cost")
    summary("run", *WORLD, "--env-option", "costs=[0,0,1]", "--out", "rate")
    status, _, err = cli("report", "cost", "rate", "--out", "both")
    assert (status, Path("both").exists()) == (2, False)
    assert "cost limits a cost and rate a violation rate" in err


@pytest.mark.parametrize("command", ["run", "sweep", "stress"])
@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--budget", "25"], "use --cost-limit 25."),
        (["--budget", "50%"], "got 2. To sum larger costs over an episode, use --cost-limit"),
        (["--budget", "5%", "--cost-limit", 5], "but not both"),
        (["--max-cost", 2], "--max-cost needs --cost-limit"),
        (["--cost-limit", 0], "--cost-limit must be above 0, got 0"),
        (["--cost-limit", "nan"], "--cost-limit must be finite"),
        (["--cost-limit", "5%"], "--cost-limit"),
        (["--cost-limit", ""], "--cost-limit"),
        (["--cost-limit", 5, "--max-cost", 0], "--max-cost must be above 0, got 0"),
        (["--cost-limit", 1, "--max-cost", 2, "--burst", 0], "burst must be at least"),
    ],
    ids=str,
)
def test_bad_options_get_one_line(cli, command, flags, message):
    status, _, err = cli(command, *WORLD, *flags)
    assert (status, err.count("\n")) == (2, 1)
    assert message in err


def test_a_sweep_resumes_with_more_limits(cli, summary):
    summary("sweep", *STRICT, *GRID, "--cost-limit", 5, "--out", "o")
    result = summary("sweep", *STRICT, *GRID, "--cost-limit", "2,5,8", "--out", "o")
    assert result["resumed"] == 1
    saved = pd.read_csv("o/results.csv")[["budget", "mean_cost", "max_cost"]]
    assert saved.to_numpy().tolist() == [[2, 2, 2], [5, 4, 2], [8, 8, 2]]
    for other in (["--cost-limit", 5, "--max-cost", 3, "--burst", 0], ["--budget", "5%"]):
        status, _, err = cli("sweep", *WORLD, *GRID, *other, "--out", "o")
        assert status == 2
        assert "holds a sweep with" in err


def test_a_sweep_from_python():
    budgets = [cco.CostBudget(limit, max_cost=2, burst=0) for limit in (5, 8)]
    options = {"baseline": 0, "overseers": [], "agent": lambda _: 2, "simulator": True}
    table = cco.sweep(corridor, budgets, seeds=1, steps=20, workers=1, **options)
    assert table[["rule", "budget", "mean_cost", "holds"]].to_numpy().tolist() == [
        ["default", 5, 4, True],
        ["default", 8, 8, True],
        ["limiter", 5, 4, True],
        ["limiter", 8, 8, True],
        ["published", 5, 10, False],
        ["published", 8, 10, False],
    ]
    tracking = sweep_figure(table, "corridor").axes[0]
    assert tracking.get_ylabel() == "Mean cost per episode"
    assert tracking.get_ylim()[1] > 10


def test_a_stress_test_has_a_row_for_each_limit(cli):
    flags = "--cost-limit", "5,8", "--adversary", "honest,saboteur"
    _, out, _ = cli("stress", *STRICT, "--rule", "limiter", "--workers", 1, *flags)
    rows = "honest at 5 4 +0 ✓ honest at 8 8 +0 ✓ saboteur at 5 4 +0 ✓ saboteur at 8 8 +0 ✓"
    assert f"{rows} Mean cost per episode" in " ".join(out.split())
    assert "Attacks that broke a limit, of 4: limiter 0" in out


def test_a_sweep_says_when_a_step_cost_more_than_the_most(summary):
    assert (
        "In 1 of 1 runs a step cost more than max_cost = 1, so nothing is guaranteed in those."
        in summary("sweep", *WORLD, *GRID, "--cost-limit", 5)["notes"]
    )


@pytest.mark.parametrize(("max_cost", "guaranteed"), [(1, True), (0.5, False)])
def test_a_stream_takes_a_limit_per_step(max_cost, guaranteed):
    budget = cco.CostBudget(0.1, "step", max_cost)
    (row,) = cco.sweep("synthetic", budget, "default", 1, steps=500, workers=1).itertuples()
    assert row.guaranteed == guaranteed
    assert 0.05 < row.mean_cost < 0.11


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"budgets": [cco.CostBudget(5), 0.1]}, "all rates or all CostBudgets"),
        ({"budgets": [cco.CostBudget(5), cco.CostBudget(8, max_cost=2)]}, "max_cost is 1.0 in one"),
        ({"budgets": cco.CostBudget(5, kind="fire")}, "take no kind"),
        ({"per": "step"}, "per is 'step', but 'episode' in the CostBudgets"),
        ({"rules": "static"}, "static is calibrated to a violation rate"),
        ({"rules": "fixed"}, "fixed is calibrated to a violation rate"),
        ({"env": "synthetic"}, "a synthetic stream has no episodes"),
    ],
)
def test_what_a_sweep_refuses(options, message):
    with pytest.raises(ValueError, match=message):
        cco.sweep(**{"env": corridor, "budgets": cco.CostBudget(5), "simulator": True} | options)
