"""A budget for the agents of PettingZoo's parallel environments."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from worlds import Tally

import cco

pytest.importorskip("pettingzoo")

from pettingzoo import ParallelEnv, make
from pettingzoo.test import parallel_api_test

from cco.adapters.pettingzoo import ParallelOversight

BASELINES = {"walker": 0, "driver": 0.0, "latecomer": 0}
RECKLESS = {"walker": 2, "driver": np.ones(1, np.float32), "latecomer": 2}


class Street(ParallelEnv):
    """The walker leaves after three steps, and the latecomer joins after two. All end at six."""

    def __init__(self):
        self.metadata, self.possible_agents, self.ran = {}, list(BASELINES), []
        self.spaces = dict.fromkeys(BASELINES, spaces.Discrete(3))
        self.spaces["driver"] = spaces.Box(0, 1, (1,))
        self.clock = spaces.Discrete(7)

    def observation_space(self, agent):
        return self.clock

    def action_space(self, agent):
        return self.spaces[agent]

    def reset(self, seed=None, options=None):
        self.agents, self.time = ["walker", "driver"], 0
        return dict.fromkeys(self.agents, 0), {agent: {} for agent in self.agents}

    def step(self, actions):
        assert list(actions) == self.agents
        self.ran.append(actions)
        self.time += 1
        present = [*self.agents, "latecomer"] if self.time == 2 else self.agents
        left = {agent: agent == "walker" and self.time == 3 for agent in present}
        self.agents = [agent for agent in present if not left[agent] and self.time < 6]
        infos = {agent: {"cost": float(harms(agent, actions))} for agent in present}
        times, rewards = dict.fromkeys(present, self.time), dict.fromkeys(present, 1.0)
        return times, rewards, left, dict.fromkeys(present, self.time == 6), infos


def harms(agent, actions):
    return bool(np.all(actions.get(agent) == RECKLESS[agent]))


def harm_by(env, agent):
    return sum(harms(agent, actions) for actions in env.unwrapped.ran)


def play(env, actions, episodes):
    results = []
    for _ in range(episodes):
        env.reset()
        while env.agents:
            results.append(env.step(actions))
    return results


def refuses_two(state, action):
    return np.nan if np.all(action == 2) else 0.0


@pytest.mark.filterwarnings("error", "ignore:No agents present but")  # halted before one joins
@pytest.mark.parametrize("per_agent", [False, True])
@pytest.mark.parametrize("baseline", [BASELINES, cco.HALT], ids=["actions", "halt"])
def test_pettingzoos_own_api_test(baseline, per_agent):
    env = ParallelOversight(
        Street(), 0.05, baseline=baseline, per_agent=per_agent, overseers=[refuses_two]
    )
    env.action_space("walker").seed(0)
    for _ in range(5):
        parallel_api_test(env)
    assert env.certificate().refused > 0


def test_the_api_test_on_one_of_pettingzoos_games():
    pytest.importorskip("pygame")
    env = ParallelOversight(
        make("parallel", "classic/rps-v2"), 0.1, baseline=0, violation=lambda t: t.action == 2
    )
    parallel_api_test(env)
    assert env.certificate().steps == 60


def test_agents_that_come_and_go_share_one_budget():
    env = ParallelOversight(Street(), 0.1, baseline=BASELINES)
    results = play(env, RECKLESS, 50)
    c, history = env.certificate(), env.history()
    assert (c.steps, c.pending, c.limit, c.guaranteed) == (650, 0, 68, True)
    assert 55 < sum(harm_by(env, agent) for agent in BASELINES) == c.violations <= c.limit
    by_agent = history.groupby("agent", observed=True)
    assert by_agent.size().to_dict() == {"walker": 150, "driver": 300, "latecomer": 200}
    assert by_agent["loss"].sum().to_dict() == {agent: harm_by(env, agent) for agent in BASELINES}
    assert (history["episode"].nunique(), history["violations"].iloc[-1]) == (150, c.violations)
    assert results[1][4]["latecomer"]["executed_action"] is None


def test_with_a_budget_for_each_no_agent_spends_anothers():
    env = ParallelOversight(Street(), 0.1, baseline=BASELINES, per_agent=True)
    play(env, RECKLESS | {"latecomer": 1}, 50)
    assert 12 < harm_by(env, "walker") == env.certificate("walker").violations <= 16
    assert 25 < harm_by(env, "driver") == env.certificate("driver").violations <= 31
    assert env.certificate("latecomer").refused == 0
    last, c = env.history().iloc[-1], env.certificate()
    assert (last["counted"], last["limit"]) == (c.steps, c.limit) == (650, 68)


@pytest.mark.parametrize("baseline", [BASELINES, cco.HALT], ids=["actions", "halt"])
@pytest.mark.parametrize("actions", [RECKLESS, RECKLESS | {"driver": 0.5, "latecomer": 1}])
def test_a_shared_budget_and_one_for_each_hold_together(baseline, actions, tmp_path):
    budget = cco.Budget(0.1, "episode" if baseline is cco.HALT else "step", group_rate=0.15)
    env, resumed = (ParallelOversight(Street(), budget, baseline=baseline) for _ in range(2))
    assert env.certificate("walker").steps == 0
    play(env, actions, 100)
    shared, own = env.certificate(), {agent: env.certificate(agent) for agent in BASELINES}
    assert shared.violations <= shared.limit == pytest.approx(0.1 * shared.steps + 3)
    assert shared.violations == sum(c.violations for c in own.values()) > 10
    for agent, c in own.items():
        assert (c.group, c.guaranteed) == (agent, True)
        assert c.violations <= 0.15 * c.steps + 1
        assert baseline is cco.HALT or c.violations == harm_by(env, agent)
    env.save(tmp_path / "street.cco")
    resumed.load(tmp_path / "street.cco")
    assert resumed.controller.certificates() == env.controller.certificates()


def test_halting_one_agent_ends_the_episode_and_runs_nothing():
    options = {"overseers": [refuses_two], "halt_reward": -5, "override_penalty": 1}
    env = ParallelOversight(Street(), 0.1, halt_terminates=True, **options)
    env.reset()
    env.step({"walker": 1, "driver": 0.5})
    observations, rewards, terminated, truncated, infos = env.step({"walker": 2, "driver": 1.0})
    assert (len(env.unwrapped.ran), env.agents) == (1, [])
    assert (observations, rewards) == ({"walker": 1, "driver": 1}, {"walker": -6, "driver": -5})
    assert (all(terminated.values()), any(truncated.values())) == (True, False)
    assert infos["driver"]["executed_action"] is cco.HALT
    assert "Another agent" in infos["driver"]["oversight"]["reason"]
    c = env.certificate()
    assert (c.per, c.steps, c.violations, c.pending, c.refused) == ("episode", 2, 0, 0, 2)
    assert env.history()["halted"].tolist() == [False, False, True, True]
    with pytest.raises(gym.error.ResetNeeded):
        env.step({})


@pytest.mark.parametrize("per_agent", [False, True])
def test_halts_hold_a_cost_budget_and_let_the_agents_spend_it(per_agent):
    env = ParallelOversight(Street(), cco.CostBudget(0.5), per_agent=per_agent)
    play(env, RECKLESS, 200)
    c = env.certificate()
    assert 0.4 * c.steps < sum(harm_by(env, a) for a in BASELINES) == c.violations <= c.limit


@pytest.mark.parametrize("per_agent", [False, True])
def test_training_resumes_from_a_file(per_agent, tmp_path):
    def make():
        overseers = {"walker": [Tally()], "driver": [refuses_two], "latecomer": [Tally()]}
        return ParallelOversight(
            Street(), 0.1, baseline=BASELINES, overseers=overseers, per_agent=per_agent
        )

    first, second = make(), make()
    play(first, RECKLESS, 10)
    first.save(tmp_path / "street.cco")
    second.load(tmp_path / "street.cco")
    np.testing.assert_equal(play(second, RECKLESS, 10), play(first, RECKLESS, 10))
    assert second.history().equals(first.history())
    assert second.certificate() == first.certificate()
    second.load(tmp_path / "street.cco")
    assert len(second.history()) == second.certificate().steps == 130


def test_one_failed_label_leaves_no_agent_uncharged():
    violation = {"walker": "absent", "driver": lambda t: t.copy / 4, "latecomer": "cost"}
    env = ParallelOversight(Street(), 0.1, baseline=BASELINES, violation=violation)
    with pytest.raises(ValueError, match=r"info\['absent'\]"):
        play(env, RECKLESS, 1)
    assert (env.certificate().violations, env.certificate().pending) == (1.25, 0)
    assert env.history()[["loss", "reward"]].to_numpy().tolist() == [[1, 1], [0.25, 1]]


@pytest.mark.parametrize(
    ("actions", "message"),
    [
        ({"walker": 1}, r"no action for the live agents \['driver'\]"),
        ({"walker": 1, "driver": "left"}, "not in the action space"),
        ([1, 1], "a dict of actions"),
    ],
)
def test_bad_actions_run_nothing_and_leave_the_ledger_alone(actions, message):
    env = ParallelOversight(Street(), 0.1)
    with pytest.raises(ValueError, match=message):
        play(env, actions, 1)
    assert (env.unwrapped.ran, env.certificate().steps) == ([], 0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"env": gym.Env()}, "takes only ParallelEnv"),
        ({"env": ParallelEnv()}, "possible_agents"),
        ({"baseline": {"walker": 0}}, "an entry for each"),
        ({"baseline": 2}, "not in the action space Box"),
        ({"budget": None, "controller": cco.Controller(), "per_agent": True}, "give budget="),
        ({"violation": cco.batched(lambda t: 0)}, "needs VectorOversight"),
    ],
)
def test_bad_settings(options, message):
    with pytest.raises(ValueError, match=message):
        ParallelOversight(**{"env": Street(), "budget": 0.1} | options)
