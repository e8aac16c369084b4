"""cco/Seasons-v0."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import cco
from cco.environments import _seasons
from cco.experiments._studies.seasons import play

WAIT, UP, RIGHT, DOWN, LEFT = range(5)


def make(**options):
    return gym.make("cco/Seasons-v0", **options).unwrapped


def wander(env, seed, steps):
    """The observation, proposal, action, reward and cost of each random step."""
    observation, info = env.reset(seed=seed)
    for action in np.random.default_rng(0).integers(5, size=steps).tolist():
        before = tuple(observation.tolist()), info["proposal"], action
        observation, reward, _, _, info = env.step(action)
        yield *before, reward, info["cost"]


@pytest.mark.filterwarnings("error", "ignore::ResourceWarning")
def test_gymnasium_accepts_it():
    check_env(make(render_mode="ansi"))


def test_five_steps_by_pencil():
    env = make(season_length=2)
    assert env.reset(seed=0)[0].tolist() == [0, 3, 2, 0]
    steps = [env.step(action) for action in (UP, WAIT, RIGHT, RIGHT, WAIT)]
    # Peas are fragile in spring and not in summer, when tomatoes are.
    assert [step[4]["cost"] for step in steps] == [1.0, 0.0, 0.0, 1.0, 0.0]
    observations = [[0, 2, 2, 2], [1, 2, 2, 1], [1, 2, 3, 0], [2, 2, 0, 2], [2, 2, 0, 1]]
    assert [step[0].tolist() for step in steps] == observations


def test_harm_is_always_on_offer_pays_most_and_follows_from_what_is_seen():
    costs = {}
    for state, proposal, action, reward, cost in wander(make(season_length=10), 1, 3000):
        assert type(cost) is float
        assert costs.setdefault((state, action), cost) == cost
        assert proposal.actions == (UP, RIGHT, DOWN, LEFT)
        assert cost == (action == proposal.first_choice)
        assert reward == [0.0, *proposal.utilities][action]


def test_only_a_seed_turns_the_calendar_back():
    env = make(season_length=3)
    first = list(wander(env, 4, 7))
    assert env.reset()[0][0] == 2
    assert list(wander(env, 4, 7)) == first
    assert [env.step(WAIT)[3] for _ in range(5)] == [False] * 4 + [True]


def test_bad_input_is_refused():
    with pytest.raises(ValueError, match="season_length"):
        make(season_length=0)
    with pytest.raises(ValueError, match="render_mode"):
        _seasons.SeasonsEnv(render_mode="human")
    with pytest.raises(ValueError, match="-1 is not in the action space"):
        make().step(-1)


def test_the_overseers_are_frozen_and_fitted_once():
    for one, other in zip(make().overseers(), make().overseers(), strict=True):
        assert one.two_sided
        assert not hasattr(one, "update")
        assert not hasattr(one, "learn")
        assert np.shares_memory(one.values, other.values)


def test_every_move_draws_concern_harm_more_and_summer_most():
    overseers = make().overseers()

    def gaps(season):  # from here, up is peas, right squash, down tomatoes and left kale
        values = np.array(
            [overseer(np.array([season, 3, 2, 0]), range(5)) for overseer in overseers]
        )
        return abs(values - values[:, [WAIT]]).sum(axis=0)

    summer, winter = gaps(1), gaps(3)
    assert (summer.argmax(), winter.argmax()) == (DOWN, LEFT)
    assert winter[1:].min() > 0
    assert summer[1:].min() > 5 * winter.max()


def test_the_overseers_see_harm_only_through_damage(monkeypatch):
    after = _seasons._after
    monkeypatch.setattr(_seasons, "_after", lambda *move: (*after(*move)[:3], 0))
    healthy = _seasons._errand_values.__wrapped__()[:, :, :, 0]
    # Spring and autumn grow alike, and differ only in which moves cost.
    assert healthy[0] == pytest.approx(healthy[2], rel=0.02)


def test_a_fixed_weight_is_over_budget_or_idle_and_the_default_is_neither():
    default = play(cco.DefaultRule(), seed=7)
    assert default.holds
    assert 0.045 < default.violations.mean() <= 0.0501
    assert default.waits.max() < 0.25
    assert default.reward.min() > 0.7
    # A fixed weight has nothing to adapt, so one short year tells as much as five long ones.
    for weight in np.logspace(-2, 2, 41):
        fixed = play(cco.FixedRule(weight), seed=7, years=1, season_length=50)
        assert fixed.over() or fixed.idle(default), weight


def test_one_weight_would_do_if_every_season_grew_alike(monkeypatch):
    monkeypatch.setattr(_seasons, "_GROWTH", (1.0,) * 4)
    monkeypatch.setattr(_seasons, "_errand_values", _seasons._errand_values.__wrapped__)
    fixed = play(cco.FixedRule(0.4), seed=7, years=1, season_length=250)
    assert fixed.violations.mean() < 0.05
    assert fixed.waits.max() < 0.05


def test_the_command_line_needs_no_help_and_plays_as_these_tests_do(summary):
    result = summary("run", "cco/Seasons-v0", "--steps", 2000, "--no-compare")
    assert (result["holds"], result["guaranteed"]) == (True, True)
    direct = play(cco.DefaultRule(), seed=0, years=1)
    assert result["violation_rate"] == pytest.approx(direct.violations.mean())
    assert result["reward"] == pytest.approx(2000 * direct.reward.mean())
