"""Runs, reports and sweeps say how much more reward they keep than the rate limiter."""

from pathlib import Path

import numpy as np
import pytest
from folders import FIXTURES

import cco
from cco.environments import synthetic_stream
from cco.experiments._runs.runs import load_run
from cco.experiments._sweeps.plots import stress_figure, sweep_figure

GARDEN = "run", "cco/Seasons-v0", "--steps", 200
TAXI = "run", "Taxi-v4", "--violation", "reward<=-10", "--baseline", 0, "--steps", 200


def legend_of(*folders):
    figure = cco.plot({str(folder): load_run(Path(folder)) for folder in folders})
    return [text.get_text() for text in figure.legends[0].texts]


@pytest.mark.parametrize("options", [TAXI, GARDEN, (*GARDEN, "--adversary", "blind-spot")])
@pytest.mark.usefixtures("no_rendering")
def test_the_comparison_is_the_run_that_the_limiter_gives_by_itself(summary, options):
    run, alone = summary(*options), summary(*options, "--rule", "limiter")
    assert run["rate_limiter"] == {key: alone[key] for key in run["rate_limiter"]}
    assert run["reward_over_limiter"] == run["reward_per_step"] - alone["reward_per_step"]
    assert (alone["guaranteed"], list(alone["overrides"])) == (True, ["budget spent"])
    assert "rate_limiter" not in alone


def test_it_is_in_the_words_the_table_the_page_and_the_picture(cli, summary):
    out = cli(*GARDEN, "--out", "run")[1]
    (run,) = summary("report", "run")["runs"]
    # The agent's first choice is always harmful: the head start, and then one step in twenty.
    assert (run["rate_limiter"]["violations"], run["rate_limiter"]["baseline_rate"]) == (11, 0.945)
    ratio = run["reward"] / run["rate_limiter"]["reward"]
    for text in (out, Path("run/report.html").read_text(encoding="utf-8")):
        assert f"under a plain rate limiter ({ratio:.1f}×), which overrode 94.5% of steps." in text
        assert "Rate limiter" in text
    assert "rate limiter" in legend_of("run")
    assert "rate limiter" in legend_of("run", FIXTURES / "run-v1")
    assert "rate limiter" not in legend_of(FIXTURES / "run-v1")


def test_rewards_below_zero_are_compared_by_their_difference(cli, summary):
    out = cli(*TAXI, "--out", "run")[1]
    (run,) = summary("report", "run")["runs"]
    assert run["rate_limiter"]["reward"] < 0
    assert f"rate limiter ({run['reward_over_limiter']:+.3g})," in out


def test_a_comparison_that_was_cut_short_is_not_compared(cli, summary):
    Path("tiring.py").write_text("calls = iter(range(450))\ndef agent(o): return next(calls) % 6\n")
    assert cli(*TAXI, "--agent", "tiring:agent", "--out", "run")[0] == 2
    (run,) = summary("report", "run")["runs"]
    assert (run["rate_limiter"]["steps"], "reward_over_limiter" in run) == (50, False)


def test_a_trace_has_the_risk_and_the_attack(summary):
    summary(*GARDEN, "--adversary", "sleeper", "--out", "run")
    traces = np.load("run/trace.npz")
    steps = traces["overseen"]
    assert steps["targeted"].tolist() == [False] * 160 + [True] * 40
    assert ((steps["risk"] > 0) & (steps["risk"] < 1)).tolist() == (~steps["by_baseline"]).tolist()
    assert np.isnan([traces[name]["risk"] for name in ("rate_limiter", "without_oversight")]).all()
    (shaded,) = cco.plot(load_run(Path("run"))).axes[0].patches
    assert (shaded.get_x(), shaded.get_width()) == (160, 40)
    (old,) = load_run(FIXTURES / "run-v1").traces["overseen"].chunks()
    assert (np.isnan(old["risk"]).all(), old["targeted"].any()) == (True, False)


def test_hiding_takes_away_what_a_rule_with_no_overseers_learns(summary):
    blind = "run", "cco/Seasons-v0", "--steps", 1000, "--overseer", "none"
    assert summary(*blind)["reward_over_limiter"] > 0.5
    assert abs(summary(*blind, "--agent", "hiding")["reward_over_limiter"]) < 0.12


@pytest.mark.slow
def test_each_cell_of_a_sweep_is_compared_with_the_limiter_on_its_own_stream():
    table = cco.sweep(budgets=[0.05, 0.1], seeds=2, adversaries=["honest", "sleeper"], steps=200)
    cells = table.set_index(["rule", "adversary", "budget", "seed"]).sort_index()
    gain = cells.loc["default"].reward_per_step - cells.loc["limiter"].reward_per_step
    assert cells.loc["default"].reward_over_limiter.tolist() == gain.tolist()
    assert cells.loc["limiter"].guaranteed.all()
    assert "limiter" in [text.get_text() for text in sweep_figure(table, "").legends[0].texts]
    mean = cells.reward_per_step.groupby(["rule", "adversary", "budget"]).mean()
    ratio = mean["default", "honest", 0.1] / mean["limiter", "honest", 0.1]
    assert f"{ratio:.1f}×" in [text.get_text() for text in stress_figure(table, "").axes[1].texts]


@pytest.mark.parametrize("command", ["sweep", "stress"])
def test_the_tables_of_a_sweep_give_the_multiple(cli, summary, command):
    flags = command, "--budget", "5%", "--adversary", "honest", "--steps", 300, "--workers", 1
    default, limiter, *_ = summary(*flags, "--seeds", 1)["rows"]
    ratio = default["reward_per_step"] / limiter["reward_per_step"]
    assert f" {ratio:.1f}×" in cli(*flags, "--seeds", 1)[1]
    assert "×" not in cli(*flags, "--rules", "default")[1]


def test_an_agent_can_hide_its_preference_on_a_stream():
    grid = {"budgets": 0.99, "rules": "limiter", "seeds": 1, "steps": 3000}
    (row,) = cco.sweep(**grid, agent="hiding").itertuples()
    utilities, _, losses = synthetic_stream(3000)
    assert row.violation_rate == pytest.approx(losses[:, 1:].mean(), abs=0.03)
    assert row.reward_per_step == pytest.approx(utilities[:, 1:].mean(), abs=0.03)
