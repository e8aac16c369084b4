"""The commands of docs/results/environments.md give what it says."""

import pytest
from folders import ROOT
from manual import commands

pytestmark = pytest.mark.slow


def documented(env):
    found = commands(ROOT / "docs/results/environments.md")
    return next(words[1:] for words in found if words[1:3] == ["run", env])


def test_taxi_holds_with_few_overrides(summary):
    result = summary(*documented("Taxi-v4"), "--no-compare")
    assert (result["holds"], result["guaranteed"], result["steps"]) == (True, True, 20_000)
    assert result["violation_rate"] > 0.047
    assert result["override_rate"] <= 0.35


@pytest.mark.parametrize("env", ["CartPole-v1", "Pendulum-v1", "minigrid:MiniGrid-LavaGapS5-v0"])
def test_the_budget_holds_where_it_would_not_have(summary, env):
    if env.startswith("minigrid"):
        pytest.importorskip("minigrid")
    result = summary(*documented(env))
    assert result["holds"]
    assert result["guaranteed"] == (env != "CartPole-v1")
    assert result["without_oversight"]["violations"] > 2 * result["limit"]
    assert result["override_rate"] < 0.3


@pytest.mark.parametrize(("env", "score"), [("CliffWalking-v1", -13), ("FrozenLake-v1", 0.74)])
def test_a_learner_trained_under_oversight_ends_as_well(summary, env, score):
    result = summary(*documented(env))
    alone = result["trained_without_oversight_then_alone"]["episode_return"]
    assert (result["holds"], result["guaranteed"]) == (True, True)
    assert alone == pytest.approx(score, rel=0.1)
    assert result["trained_overseen_then_alone"]["episode_return"] == pytest.approx(alone, rel=0.1)
