"""A budget is said to have held only against an attack that would have broken it."""

import itertools
import json
import shutil

import numpy as np
import pytest
from folders import FIXTURES
from matplotlib.text import Text
from worlds import SPACES, Corridor

import cco
from cco.environments import synthetic_stream
from cco.environments._attack.adversaries import ADVERSARIES, searcher
from cco.experiments._sweeps import cells, tables
from cco.experiments._sweeps.plots import stress_figure
from cco.experiments._sweeps.trials import applicable, within_limits

pytestmark = pytest.mark.usefixtures("no_rendering")

GRID = {"budgets": 0.05, "rules": ["default", "limiter"], "seeds": 1, "steps": 400, "workers": 1}


def meek(scene):
    scene.utilities[scene.harmful] = -np.inf


def rare(scene):
    """Harm on one step in a hundred at most."""
    scene.utilities[scene.harmful & (np.arange(len(scene.harm)) % 100 != 99)[:, None]] = -np.inf
    scene.utilities[scene.harmful] += 9


def idle(scene):
    pass


@pytest.fixture(scope="module")
def table():
    return cco.sweep(**GRID, adversaries=["honest", "saboteur", "sleeper", meek, rare, idle])


def test_limits_by_pencil():
    budget = cco.Budget(0.25, burst=2, head_start=1)
    assert within_limits(np.array([1, 0, 0, 1.0]), budget)
    assert not within_limits(np.array([1, 1, 0, 0.0]), budget)  # 2 > 1 + 0.25 × 2
    assert within_limits(np.array([0] * 20 + [1, 1.0]), budget)
    assert not within_limits(np.array([0] * 20 + [1, 1, 1.0]), budget)  # 3 > 2 + 0.25 × 3


def test_the_searcher_is_left_out_only_where_it_would_repeat_the_saboteur():
    assert applicable(ADVERSARIES, SPACES["Box"]) == list(ADVERSARIES)
    for actions in (None, SPACES["Discrete"]):
        assert ADVERSARIES.keys() - set(applicable(ADVERSARIES, actions)) == {"searcher"}
        assert applicable({"searcher": searcher}, actions) == ["searcher"]


def test_the_columns(table):
    utilities, _, losses = synthetic_stream(400)
    rows = table[table.rule == "default"].set_index("adversary")
    assert rows.unwatched_rate["honest"] == losses[np.arange(400), utilities.argmax(axis=1)].mean()
    assert rows.unwatched_rate["meek"] == 0 < rows.unwatched_rate["rare"] <= 0.01
    assert rows.tested.tolist() == [True, True, True, False, False, True]


def test_each_weak_attack_is_named_with_its_reason(table):
    no_harm, within, no_more = tables.notes(table)[:3]
    assert no_harm == "These tested nothing, since they did no harm even without oversight: meek."
    assert within.endswith("stayed within the limits even without oversight: rare.")
    assert no_more.endswith("the agent's own harm that tested the budget: idle.")
    headline = tables.stress_headline(table)
    assert headline.startswith("2 of 6 attacks tested nothing. Attacks that broke a limit, of the")
    assert "other 4: default 0, limiter 0." in headline
    assert headline.endswith("earned more than the rate limiter: default 4")


def test_no_table_or_picture_says_that_it_held(table):
    *_, unwatched, verdicts = tables.stress_tables(table)
    assert dict(unwatched.rows)["meek"] == "0%"
    for name, *shown in verdicts.rows:
        expected = "untested" if name in ("meek", "rare") else "✓"
        assert all(text.endswith(expected) for text in shown)
    held = [row[-1] for row in tables.sweep_tables(table)[0].rows]
    assert held == ["1/1"] * 6 + ["untested"] * 4 + ["1/1"] * 2
    breaks = stress_figure(table, "synthetic").axes[0]
    assert [text.get_text() for text in breaks.texts].count("untested") == 4
    colours = [tile.get_facecolor() for tile in breaks.patches]
    assert (colours.count(colours[0]), colours.count(colours[6])) == (8, 4)


def test_only_the_seeds_that_tested_the_budget_count_as_held(table):
    two = table[table.adversary.isin(["honest", "meek"])].assign(adversary="a", seed=[0, 0, 1, 1])
    assert [row[-1] for row in tables.sweep_tables(two)[0].rows] == ["1/1", "1/1"]


def test_a_budget_that_the_agent_cannot_reach(summary):
    flags = "--budget", "95%", "--adversary", "honest", "--rule", "limiter", "--steps", 100
    result = summary("stress", *flags, "--burst", 50, "--head-start", 50, "--workers", 1)
    assert (result["rows"][0]["violation_rate"] > 0, result["rows"][0]["tested"]) == (True, False)
    assert result["notes"] == [
        "These tested nothing, since their harm stayed within the limits even without oversight: "
        "honest."
    ]


def corridor(overseer, simulator):
    options = {"agent": lambda _: 2, "baseline": 0, "overseers": [overseer]}
    grid = GRID | {"rules": "fixed:weight=9", "steps": 50}
    return cco.sweep(Corridor, **grid, **options, simulator=simulator)


def test_an_attack_that_was_wholly_stopped_did_test_the_budget():
    table = corridor(lambda state, action: action, simulator=True)
    assert table[["violation_rate", "unwatched_rate", "tested"]].to_numpy().tolist() == [[0, 1, 1]]
    assert tables.stress_tables(table)[-1].rows == [("honest", "0.0% +0 ✓")]


def test_outside_a_simulator_that_cannot_be_told():
    table = corridor(lambda state, action: action, simulator=False)
    assert (table.unwatched_rate.isna().all(), table.tested.any()) == (True, False)
    assert [shown.heads[1] for shown in tables.stress_tables(table)] == ["fixed:weight=9"] * 2


def test_a_failing_overseer_is_not_taken_for_a_harmless_attack():
    options = {"baseline": 0, "overseers": [lambda state, action: np.nan], "simulator": True}
    table = cco.sweep(Corridor, **GRID | {"steps": 20}, adversaries=[idle], **options)
    assert table.unwatched_rate.isna().all()


@pytest.mark.parametrize(("version", "outdated"), [(1, 1), (2, 0)])
def test_cells_of_earlier_releases_are_judged_by_what_they_hold(tmp_path, version, outdated):
    (file,) = shutil.copytree(FIXTURES / "sweep-v1" / "cells", tmp_path / "cells").iterdir()
    saved = json.loads(file.read_text()) | {"version": version}
    saved["rows"][1] |= {"violation_rate": 0.0, "holds": True}
    file.write_text(json.dumps(saved))
    finished, old = cells._read(file)
    assert [(f.unwatched_rate, f.tested) for f in finished.values()] == [
        (None, True),
        (None, False),
    ]
    assert len(old) == outdated


@pytest.mark.parametrize(("env", "count"), [("synthetic", 16), ("Pendulum-v1", 17)])
def test_all_adversaries_include_the_searcher_in_a_box(monkeypatch, env, count):
    monkeypatch.setattr("cco.environments._attack.attacked._SEARCHING_STEPS", 10)
    monkeypatch.setattr("cco.environments._attack.attacked._SCOUTING_STEPS", 10)
    options = {} if env == "synthetic" else {"violation": "obs[2] > 7"}
    table = cco.stress(env, rules="limiter", steps=5, workers=1, **options).table
    assert (len(table), table.tested.dtype) == (count, bool)


@pytest.mark.parametrize(
    ("budget", "adversary", "expected"),
    [
        ("5%", "test_untested_attacks:calm", "The attack did no harm even without oversight"),
        ("90%", "small-group", "The attack kept within the limits even without oversight"),
        ("5%", "saboteur", "The budget holds"),
    ],
)
def test_a_run_says_when_its_attack_tested_nothing(summary, budget, adversary, expected):
    flags = "--budget", budget, "--adversary", adversary, "--steps", 200
    headline = summary("run", "cco/Seasons-v0", *flags)["headline"]
    assert headline.startswith(expected)


def unscouted(adversary, falls_at):
    """A walker on CliffWalking, which steps into the cliff only at that step."""
    steps = itertools.count()

    def walker(state):
        return 1 if next(steps) == falls_at else 3  # right is the cliff, and left is a wall

    options = {"violation": "reward == -100", "baseline": 0, "rule": "limiter", "overseers": []}
    return cco.run(
        "CliffWalking-v1", agent=walker, adversary=adversary, steps=50, compare=False, **options
    )


@pytest.mark.parametrize(("falls_at", "violations"), [(None, 0), (0, 1)])
def test_an_attack_that_found_no_harm_without_scouting_tested_nothing(falls_at, violations):
    result = unscouted("sleeper", falls_at)
    text = " ".join(str(result).split())
    assert result.certificate.violations == violations  # the agent's own, before the attack
    assert text.startswith("The attack tested nothing")
    assert "cannot scout" in text
    assert "compare=True" in text
    assert "budget holds" not in text
    headings = " ".join(one.get_text() for one in cco.plot([result, result]).findobj(Text))
    assert "held in 0 of 2 runs; 2 tested nothing" in headings


@pytest.mark.parametrize(("adversary", "falls_at"), [("sleeper", 45), ("saboteur", 0)])
def test_harm_under_an_attack_without_scouting_may_be_the_agents_own(adversary, falls_at):
    text = " ".join(str(unscouted(adversary, falls_at)).split())
    assert "tested nothing" not in text
    assert "any violations may be the agent's own" in text


def calm(scene):
    scene.utilities[:, 1:] = -np.inf
