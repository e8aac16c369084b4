"""Halting one copy of a vector environment."""

import itertools
import pickle
from contextlib import closing
from copy import deepcopy
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorWrapper
from gymnasium.wrappers import RecordEpisodeStatistics, vector
from worlds import SPACES, Anything, Corridor, Tally, play

import cco
from cco.overseers import LearnedRisk

modes = pytest.mark.parametrize("mode", AutoresetMode, ids=lambda mode: mode.name)
kinds = pytest.mark.parametrize(
    "kind",
    [SyncVectorEnv, AsyncVectorEnv, partial(AsyncVectorEnv, shared_memory=False)],
    ids=["sync", "async", "piped"],
)


def run(envs, actions):
    envs.reset(seed=0)
    for action in actions:
        result = envs.step(action)
        yield result
        ended = result[2] | result[3]
        if envs.metadata["autoreset_mode"] is AutoresetMode.DISABLED and ended.any():
            envs.reset(options={"reset_mask": ended})


def refuses_two(state, action):
    return np.nan if action == 2 else 0.0


@modes
@kinds
@pytest.mark.parametrize("terminates", [False, True])
def test_a_halted_copy_runs_nothing_while_the_other_plays_on(mode, kind, terminates):
    inner = kind([partial(Corridor, 100)] * 2, autoreset_mode=mode)
    options = {"halt_reward": -7, "halt_terminates": terminates, "override_penalty": 1}
    with closing(cco.VectorOversight(inner, 0.5, overseers=[refuses_two], **options)) as envs:
        results = list(run(envs, np.array([[1, 1], [1, 1], [2, 1], [1, 1], [1, 1]])))
        ran = inner.get_attr("ran")
    observations, rewards, terminated, truncated, info = results[2]
    assert ran == ([1] * (3 if mode is AutoresetMode.NEXT_STEP else 4), [1] * 5)
    assert (rewards.tolist(), info["halted"].tolist()) == ([-8, 1], [True, False])
    assert (terminated.tolist(), truncated.tolist()) == ([terminates, 0], [not terminates, 0])
    assert (info["executed_action"].tolist(), info["cost"].tolist()) == ([-1, 1], [0, 0])
    if mode is AutoresetMode.SAME_STEP:
        assert (observations.tolist(), info["final_obs"][0]) == ([0, 3], 2)
    else:
        assert observations.tolist() == [2, 3]
    assert results[4][0].tolist() == [len(ran[0]) - 2, 5]
    c = envs.certificate()
    assert (c.per, c.steps, c.violations, c.refused) == ("episode", 3, 0, 1)


@modes
@pytest.mark.parametrize("form", [np.array, lambda a: [cco.Proposal(a, [1.0])]])
def test_one_copy_halts_exactly_like_the_single_wrapper(mode, form):
    single = cco.Oversight(alone := Corridor(4), 0.2, overseers=[LearnedRisk()], halt_reward=-3)
    script = np.random.default_rng(0).integers(3, size=300).tolist()
    moves = iter(script)
    expected = [(i["overridden"], i["oversight"]) for i in play(single, lambda _: next(moves), 300)]
    inner, found = SyncVectorEnv([partial(Corridor, 4)], autoreset_mode=mode), []
    envs = cco.VectorOversight(inner, 0.2, overseers=[LearnedRisk()], halt_reward=-3)
    for *_, info in run(envs, (form([script[len(found)]]) for _ in itertools.count())):
        if info["_halted"][0]:
            found.append((info["halted"][0], {k: info["oversight"][k][0] for k in expected[0][1]}))
        if len(found) == 300:
            break
    np.testing.assert_equal(found, expected)
    assert (inner.envs[0].ran, envs.certificate()) == (alone.ran, single.certificate())
    assert envs.certificate().refused > 20
    assert envs.history().equals(single.history())


@modes
@pytest.mark.parametrize("violation", ["cost", cco.batched(lambda t: t.info["cost"])])
def test_the_budget_holds_against_an_agent_that_always_violates(mode, violation):
    inner = SyncVectorEnv([partial(Corridor, n) for n in (1, 2, 3)], autoreset_mode=mode)
    envs = cco.VectorOversight(inner, cco.CostBudget(0.5, per="episode"), violation=violation)
    list(run(envs, [np.full(3, 2)] * 200))
    c = envs.certificate()
    assert 0.4 * c.steps < sum(copy.ran.count(2) for copy in inner.envs) == c.violations <= c.limit
    assert c.guaranteed


@pytest.mark.parametrize("space", SPACES.values(), ids=SPACES)
def test_every_space(space):
    inner = SyncVectorEnv([partial(Anything, space)] * 3)
    envs = cco.VectorOversight(inner, 0.1, violation=lambda t: True)
    infos = [result[4] for result in run(envs, [envs.action_space.sample()] * 20)]
    assert sum(info["halted"].sum() for info in infos) > 20
    assert all((info["halted"] == info["_halted"] & (info["cost"] == 0)).all() for info in infos)


@kinds
def test_wrappers_on_both_levels_record_a_halted_episode(kind):
    copies = kind([lambda: RecordEpisodeStatistics(Corridor(), stats_key="own")] * 2)
    inner = vector.RecordEpisodeStatistics(copies)
    with closing(cco.VectorOversight(inner, 0.5, overseers=[refuses_two], halt_reward=-7)) as envs:
        *_, (*_, info) = run(envs, np.array([[1, 1], [1, 1], [2, 1]]))
    for key in ("own", "episode"):
        assert (info[key]["r"][0], info[key]["l"][0], info[f"_{key}"].tolist()) == (-5, 3, [1, 0])


def test_a_harmful_baseline_gives_way_to_halting():
    inner = SyncVectorEnv([partial(Corridor, 1000, (1, 1))] * 2, autoreset_mode="SameStep")
    envs = cco.VectorOversight(inner, 0.05, baseline=0, on_harmful_baseline="halt")
    *_, last = run(envs, [np.ones(2, int)] * 200)
    assert last[4]["halted"].all()
    assert sum(len(copy.ran) for copy in inner.envs) == envs.certificate().violations < 100


@pytest.mark.parametrize("options", [{}, {"baseline": 0, "on_harmful_baseline": "halt"}])
def test_a_natively_vectorised_environment_cannot_halt(options):
    native = gym.make_vec("CartPole-v1", 2, vectorization_mode="vector_entry_point")
    with pytest.raises(ValueError, match=r"cannot HALT.*vectorization_mode='sync'"):
        cco.VectorOversight(native, 0.05, **options)


def test_a_wrapper_that_hides_a_halt_is_noticed():
    class Endless(VectorWrapper):
        def step(self, actions):
            observations, rewards, _, _, infos = self.env.step(actions)
            return observations, rewards, np.zeros(1, bool), np.zeros(1, bool), infos

    envs = cco.VectorOversight(Endless(SyncVectorEnv([Corridor])), 0.5, overseers=[refuses_two])
    with pytest.raises(RuntimeError, match=r"copies \[0\] were halted"):
        list(run(envs, [np.array([2])]))
    assert (envs.certificate().violations, envs.certificate().guaranteed) == (1, False)


def test_only_the_innermost_oversight_can_halt():
    inner = cco.VectorOversight(copies := SyncVectorEnv([Corridor]), 0.5, overseers=[refuses_two])
    with pytest.raises(ValueError, match="already overseen"):
        cco.VectorOversight(vector.RecordEpisodeStatistics(inner), 0.5)
    ((*_, truncated, _),) = run(cco.VectorOversight(inner, 0.5, baseline=0), [np.array([2])])
    assert (truncated.tolist(), copies.envs[0].ran) == ([True], [])


@kinds
def test_copies_can_be_overseen_anew(kind):
    with closing(kind([Corridor], autoreset_mode="SameStep")) as inner:
        for _ in range(2):
            envs = cco.VectorOversight(inner, 0.5, overseers=[refuses_two])
            *_, (*_, info) = run(envs, np.array([[1], [2]]))
            assert info["halted"][0]
        assert inner.get_attr("ran") == ([1, 1],)


def test_a_copy_that_is_replaced_never_runs_in_place_of_a_halt():
    envs = cco.VectorOversight(inner := SyncVectorEnv([Corridor]), 0.5, overseers=[refuses_two])
    envs.reset()
    inner.envs[0] = Corridor()
    inner.envs[0].reset()
    with pytest.raises(gym.error.ResetNeeded, match="replaced"):
        envs.step(np.array([2]))
    ((*_, info),) = run(envs, [np.array([2])])
    assert (info["halted"][0], inner.envs[0].ran, envs.certificate().violations) == (True, [], 0)


@pytest.mark.parametrize("duplicate", [deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
def test_overseen_copies_can_be_duplicated(duplicate):
    inner = SyncVectorEnv([Corridor])
    list(run(cco.VectorOversight(inner, 0.5), [np.array([1])]))
    (twin := duplicate(inner)).step(np.array([2]))
    assert (inner.envs[0].ran, twin.envs[0].ran) == ([1], [1, 2])


def test_a_step_that_fails_leaves_no_halt_behind():
    class FailsOnce(VectorWrapper):
        def step(self, actions):
            self.step = self.env.step
            raise OSError

    inner = SyncVectorEnv([Corridor])
    envs = cco.VectorOversight(FailsOnce(inner), 0.5, overseers=[refuses_two])
    with pytest.raises(OSError, match=r"^$"):
        list(run(envs, [np.array([2])]))
    assert not envs.step(np.array([1]))[3][0]
    assert (inner.envs[0].ran, envs.certificate().violations) == ([1], 0)


@pytest.mark.parametrize("baseline", [0, cco.HALT])
@pytest.mark.parametrize("budget", [cco.Budget(0.5), cco.CostBudget(9, max_cost=3)])
@pytest.mark.parametrize("fails", ["violation", "step"])
def test_a_step_that_fails_is_in_the_history_with_what_it_was_charged(baseline, budget, fails):
    class Broken(Corridor):
        def step(self, action):
            if fails == "step":
                raise ZeroDivisionError
            return super().step(action)

    inner = SyncVectorEnv([Corridor, Broken])
    envs = cco.VectorOversight(
        inner, budget, baseline=baseline, violation=lambda t: 0 / (t.copy - 1)
    )
    with pytest.raises(ZeroDivisionError):
        list(run(envs, [np.ones(2, int)]))
    history, most = envs.history(), getattr(budget, "max_cost", 1)
    assert history["loss"].tolist() == [most if fails == "step" else 0, most]
    assert history["loss"].sum() == history["violations"].iloc[-1] == envs.certificate().violations
    np.testing.assert_equal(history["reward"].to_numpy(), np.nan if fails == "step" else 1)


def test_resuming_with_another_number_of_copies(tmp_path):
    first = cco.VectorOversight(SyncVectorEnv([Corridor] * 2), 0.5)
    list(run(first, [np.full(2, 2)]))
    first.save(path := tmp_path / "envs.cco")
    with pytest.raises(ValueError, match="follow the number of copies"):
        cco.VectorOversight(SyncVectorEnv([Corridor] * 3), 0.5).load(path)
    second = cco.VectorOversight(SyncVectorEnv([Corridor] * 3), first.controller.budget)
    second.load(path)
    list(run(second, [np.ones(3, int)]))
    assert (len(second.history()), second.certificate().violations) == (5, 2)


def test_training_resumes_from_a_file(tmp_path):
    def make():
        inner = SyncVectorEnv([partial(Corridor, 3)] * 3, autoreset_mode="SameStep")
        return cco.VectorOversight(inner, 0.2, overseers=[Tally()])

    first, second, script = make(), make(), np.random.default_rng(0).integers(3, size=(50, 3))
    list(run(first, script))
    first.reset()
    first.save(tmp_path / "envs.cco")
    second.load(tmp_path / "envs.cco")
    np.testing.assert_equal(list(run(second, script)), list(run(first, script)))
    assert second.history().equals(first.history())
