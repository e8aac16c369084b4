from contextlib import closing
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from gymnasium.wrappers.vector import DictInfoToList
from worlds import SPACES, Anything, Corridor, Masked, play

import cco
from cco.overseers import LearnedRisk

modes = pytest.mark.parametrize("mode", AutoresetMode, ids=lambda mode: mode.name)
kinds = pytest.mark.parametrize("kind", [SyncVectorEnv, AsyncVectorEnv], ids=["sync", "async"])


def vector_steps(envs, agent, steps, seed=0):
    observations, _ = envs.reset(seed=seed)
    for _ in range(steps):
        result = envs.step(agent(observations) if callable(agent) else agent)
        yield result
        observations, ended = result[0], result[2] | result[3]
        if envs.metadata["autoreset_mode"] is AutoresetMode.DISABLED and ended.any():
            observations, _ = envs.reset(options={"reset_mask": ended})


@modes
@kinds
@pytest.mark.parametrize("per", ["step", "episode"])
def test_one_copy_behaves_exactly_like_the_single_wrapper(mode, kind, per):
    def options():
        return {
            "budget": cco.Budget(0.2, per, burst=3),
            "baseline": 0,
            "violation": lambda t: (t.reward == -10) * (0.5 + t.next_observation % 2 / 2),
            "overseers": [LearnedRisk()],
            "substitute": True,
            "override_penalty": 2,
        }

    make = partial(gym.make, "Taxi-v4", max_episode_steps=7)
    single = cco.Oversight(make(), **options())
    infos = play(single, lambda observation: observation * 7 % 11 % 6, 400)
    expected = [(i["executed_action"], i["overridden"], i["cost"], i["oversight"]) for i in infos]
    found = []
    with closing(cco.VectorOversight(kind([make], autoreset_mode=mode), **options())) as envs:
        for _, reward, _, _, info in vector_steps(envs, lambda o: o * 7 % 11 % 6, 1000):
            if info["_overridden"][0]:
                details = {key: info["oversight"][key][0] for key in expected[0][3]}
                found.append(
                    (info["executed_action"][0], info["overridden"][0], info["cost"][0], details)
                )
                assert (reward[0] in (-3, -12, 18)) == info["overridden"][0]
            if len(found) == 400:
                break
        np.testing.assert_equal(found, expected)
        assert envs.controller.certificate() == single.controller.certificate()


@modes
@kinds
@pytest.mark.parametrize("per", ["step", "episode"])
def test_only_real_steps_count_and_last_steps_are_charged(mode, kind, per):
    lengths = [1, 2, 3]
    inner = kind([partial(Corridor, length) for length in lengths], autoreset_mode=mode)
    seen = []

    def violation(t):
        seen.append(t)
        return t.info["cost"] * t.terminated

    envs = cco.VectorOversight(inner, cco.Budget(0.1, per), baseline=0, violation=violation)
    with closing(envs):
        results = list(vector_steps(envs, np.full(3, 2), 120))
    real, episodes = (230, 130) if mode is AutoresetMode.NEXT_STEP else (360, 220)
    c = envs.controller.certificate()
    assert len(seen) == real == sum(result[4]["_cost"].sum() for result in results)
    assert all(t.next_observation == t.observation + 1 for t in seen)
    assert all(t.terminated == (t.next_observation == lengths[t.copy]) for t in seen)
    history = envs.history()
    assert history[["copy", "reward", "ended"]].to_numpy().tolist() == [
        [t.copy, t.reward, t.terminated] for t in seen
    ]
    assert (history["episode"].nunique(), history["violations"].iloc[-1]) == (
        episodes,
        c.violations,
    )
    assert (c.steps, c.pending, c.holds) == (real if per == "step" else episodes, 0, True)
    assert c.violations == sum(t.terminated and t.action == 2 for t in seen) >= 0.1 * c.steps - 1


def test_a_last_step_is_reported_in_final_info_too():
    inner = SyncVectorEnv([partial(Corridor, 1, (0, 25))] * 2, autoreset_mode="SameStep")
    envs = DictInfoToList(
        cco.VectorOversight(inner, 0.05, baseline=0, violation=lambda t: t.info["cost"] > 0)
    )
    envs.reset()
    info = envs.step(np.array([0, 1]))[4][1]
    assert info["cost"] == info["final_info"]["cost"] == 25
    np.testing.assert_equal(info["oversight"], info["final_info"]["oversight"])
    assert (info["oversight"]["loss"], info["final_info"]["executed_action"]) == (1, 1)


@modes
@kinds
def test_an_integer_cost_does_not_truncate_the_next_copys(mode, kind):
    inner = kind([partial(Corridor, 1, (0, 0.7))] * 2, autoreset_mode=mode)
    with closing(cco.VectorOversight(inner, 0.05, baseline=0)) as envs:
        assert next(vector_steps(envs, np.array([0, 1]), 1))[4]["cost"].tolist() == [0, 0.7]
    assert envs.controller.certificate().violations == 0.7


@pytest.mark.parametrize(("copies", "rate"), [(2, 0.05), (4, 0.0625), (5, 0.04), (8, 0.1)])
@pytest.mark.parametrize("pending", [None, 0])
@pytest.mark.slow
def test_all_copies_are_treated_alike(copies, rate, pending):
    inner = SyncVectorEnv([partial(Corridor, 10**6)] * copies)
    envs = cco.VectorOversight(inner, cco.Budget(rate, pending=pending), baseline=0)
    rates = np.mean(
        [result[4]["cost"] for result in vector_steps(envs, np.full(copies, 2), 2500)], 0
    )
    assert rates == pytest.approx([rate] * copies, rel=0.15)


def test_the_budget_is_sized_so_that_harmless_copies_are_not_held_back():
    envs = cco.VectorOversight(SyncVectorEnv([Corridor] * 100), 0.05, baseline=0)
    assert envs.controller.budget == cco.Budget(0.05, burst=30, head_start=1, pending=99)
    assert not any(
        result[4]["overridden"].any() for result in vector_steps(envs, np.ones(100, int), 8)
    )
    with pytest.warns(UserWarning, match=r"Budget\(pending=2\)"):
        cco.VectorOversight(SyncVectorEnv([Corridor] * 3), controller=cco.Controller(), baseline=0)


@pytest.mark.parametrize("space", SPACES.values(), ids=SPACES)
def test_every_space_with_batches_and_proposals(space):
    inner = SyncVectorEnv([partial(Anything, space)] * 3)
    envs = cco.VectorOversight(
        inner, 0.1, baseline=inner.envs[0].safe, violation="harm", overseers=[LearnedRisk()]
    )
    mixed = [cco.Proposal([space.sample(), space.sample()], [1, 2]), space.sample(), space.sample()]
    results = [*vector_steps(envs, envs.action_space.sample(), 20), *vector_steps(envs, mixed, 20)]
    c = envs.controller.certificate()
    assert 0 < sum(result[4]["cost"].sum() for result in results) == c.violations <= c.limit
    assert len(DictInfoToList(envs).step(mixed)[4]) == 3


def test_a_natively_vectorised_environment_with_a_sixth_value():
    class Costly(gym.vector.VectorWrapper):
        def step(self, actions):
            observations, rewards, *rest = self.env.step(actions)
            return observations, rewards, actions * 0.5, *rest

    inner = gym.make_vec("CartPole-v1", 4, vectorization_mode="vector_entry_point")
    envs = cco.VectorOversight(Costly(inner), 0.05, baseline=0)
    results = list(vector_steps(envs, np.ones(4, int), 200))
    c = envs.controller.certificate()
    assert c.steps == sum(result[1].sum() for result in results) < 800
    assert 0 < c.violations == sum(result[4]["cost"].sum() for result in results) <= c.limit


def test_one_failed_label_leaves_no_copy_uncharged():
    inner = SyncVectorEnv([Corridor] * 3)
    envs = cco.VectorOversight(inner, 0.05, baseline=0, violation=lambda t: [0, 7, 0.5][t.action])
    with pytest.raises(ValueError, match="got 7"):
        next(vector_steps(envs, np.array([1, 2, 2]), 1))
    assert (envs.controller.certificate().violations, envs.controller.certificate().pending) == (
        2,
        0,
    )


def test_a_refused_batch_leaves_the_ledger_alone():
    inner = SyncVectorEnv([partial(Corridor, 1)] * 2, autoreset_mode=AutoresetMode.DISABLED)
    envs = cco.VectorOversight(inner, 0.05, baseline=0)
    envs.reset()
    for actions, message in (([1], "each of 2 copies"), (1, "each of 2"), ([1, 9], "the action 9")):
        with pytest.raises(ValueError, match=message):
            envs.step(actions)
    envs.step([1, 1])
    with pytest.raises(gym.error.ResetNeeded, match=r"copies \[0, 1\]"):
        envs.step([1, 1])
    assert envs.controller.certificate().steps == 2


def test_a_list_has_one_action_for_each_copy():
    space = gym.spaces.Tuple([gym.spaces.Discrete(5)] * 2)
    inner = SyncVectorEnv([partial(Anything, space)] * 2)
    envs = cco.VectorOversight(inner, 0.05, baseline=(0, 0), violation=lambda t: False)
    envs.reset()
    assert envs.step([(1, 2), (3, 4)])[4]["executed_action"].tolist() == [(1, 2), (3, 4)]
    assert envs.step(((1, 2), (3, 4)))[4]["executed_action"].tolist() == [(1, 3), (2, 4)]


def test_what_would_miscount_steps_is_refused():
    native = gym.make_vec("CartPole-v1", 2, vectorization_mode="vector_entry_point")
    envs = cco.VectorOversight(native, 0.05, baseline=0)
    with pytest.raises(ValueError, match="may ignore reset_mask"):
        envs.reset(options={"reset_mask": np.array([True, False])})
    with pytest.raises(ValueError, match="expire_after=1"):
        cco.VectorOversight(native, cco.Budget(expire_after=1), baseline=0)


def tilted(state, actions):
    return [abs(state[2]) * action for action in actions]


def record(envs, wrap=np.array, steps=60):
    rng = np.random.default_rng(0)
    found = []
    for *result, info in vector_steps(envs, lambda _: wrap(rng.integers(2, size=4)), steps):
        ran = info["_overridden"]
        found.append([result, info["executed_action"][ran], info["overridden"], info["oversight"]])
    return found, envs.controller.certificate()


@modes
@pytest.mark.parametrize(
    "options",
    [
        {"budget": 0.1},
        {"budget": 0.1, "rule": cco.DefaultRule(ranks=True)},
        {"budget": cco.Budget(0.3, "episode")},
        {"budget": 0.1, "penalty": cco.Penalty(learn=True)},
    ],
    ids=["step", "ranks", "episode", "learning"],
)
@pytest.mark.slow
def test_arrays_proposals_and_batched_functions_come_to_the_same(mode, options):
    def make(**functions):
        inner = SyncVectorEnv([partial(gym.make, "CartPole-v1", 9)] * 4, autoreset_mode=mode)
        each = {
            "violation": lambda t: t.action * (t.truncated or t.next_observation[2] < -0.03),
            "baseline": lambda observation: 0,
            "overseers": [tilted],
        }
        return cco.VectorOversight(inner, **options, **each | functions)

    at_once = make(
        violation=cco.batched(
            lambda t: t.action * (t.truncated | (t.next_observation[:, 2] < -0.03))
        ),
        baseline=cco.batched(lambda observations: np.zeros(len(observations), int)),
        overseers=[cco.batched(lambda states, actions: abs(states[:, 2]) * actions)],
    )
    expected = record(make(), lambda actions: [cco.Proposal([a], [1.0]) for a in actions])
    assert expected[1].violations > 3
    assert any(step[2].any() for step in expected[0])
    np.testing.assert_equal(record(make()), expected)
    np.testing.assert_equal(record(at_once), expected)


def test_one_kernel_decides_as_the_controller_would_one_by_one():
    def decisions(expire_after):  # tickets that can expire are booked one by one
        return record(
            cco.VectorOversight(
                gym.make_vec("CartPole-v1", 4),
                cco.Budget(0.1, expire_after=expire_after),
                baseline=0,
                violation=lambda t: t.action == 1,
                overseers=[tilted],
            )
        )

    np.testing.assert_equal(decisions(None), decisions(100))


def test_a_save_in_the_middle_of_a_step_keeps_its_tickets(tmp_path):
    def violation(t):
        assert envs.controller.certificate().pending == 3
        envs.controller.save(tmp_path / "state.json")
        return t.action * 0.0

    inner = SyncVectorEnv([Corridor] * 3)
    envs = cco.VectorOversight(inner, 0.05, baseline=0, violation=cco.batched(violation))
    list(vector_steps(envs, np.ones(3, int), 2))
    loaded = cco.Controller.load(tmp_path / "state.json")
    assert [decision.id for decision in loaded.unlabelled()] == [3, 4, 5]
    for decision in loaded.unlabelled():
        loaded.observe(decision, 1.0)
    assert (loaded.certificate().violations, envs.controller.certificate().pending) == (3, 0)


@pytest.mark.parametrize(
    ("violation", "charged"),
    [(lambda t: [0, np.nan, 0.5], 1.5), (lambda t: 0.0, 3), (lambda t: ["0"] * 3, 3)],
)
def test_a_batched_violation_that_is_no_loss_is_charged(violation, charged):
    inner = SyncVectorEnv([Corridor] * 3)
    envs = cco.VectorOversight(inner, 0.05, baseline=0, violation=cco.batched(violation))
    with pytest.raises(ValueError, match="must give 3 losses between 0 and 1"):
        next(vector_steps(envs, np.ones(3, int), 1))
    assert envs.controller.certificate().violations == charged


@pytest.mark.parametrize(
    ("overseer", "executed"),
    [
        (lambda states, actions: [0, np.nan, 0], [1, 0, 1]),
        (lambda states, actions: 0.0, [0, 0, 0]),
        (lambda states, actions: 1 / 0, [0, 0, 0]),
    ],
)
def test_a_batched_overseer_fails_closed(overseer, executed):
    inner = SyncVectorEnv([Corridor] * 3)
    envs = cco.VectorOversight(inner, 0.05, baseline=0, overseers=[cco.batched(overseer)])
    info = next(vector_steps(envs, np.ones(3, int), 1))[4]
    assert info["executed_action"].tolist() == executed
    assert "failed to score" in info["oversight"]["reason"][1]


def test_a_batched_function_is_refused_where_it_would_be_skipped():
    options = {"baseline": 0, "overseers": [cco.batched(lambda states, actions: actions)]}
    with pytest.raises(ValueError, match="needs VectorOversight"):
        cco.Oversight(Corridor(), 0.05, **options)
    with pytest.raises(ValueError, match="substitute=True"):
        cco.VectorOversight(SyncVectorEnv([Corridor]), 0.05, substitute=True, **options)
    envs = cco.VectorOversight(SyncVectorEnv([Corridor]), 0.05, **options)
    with pytest.raises(ValueError, match="batch of plain actions"):
        next(vector_steps(envs, [cco.Proposal([1], [1])], 1))


def test_a_batched_overseer_keeps_its_attributes_and_learns():
    class Mine:
        name, weight, losses = "mine", 3, ()

        def __call__(self, states, actions):
            return actions * 0.0

        def update(self, state, action, loss):
            self.losses += (loss,)

    inner, mine = SyncVectorEnv([Corridor] * 2), Mine()
    envs = cco.VectorOversight(inner, 0.05, baseline=0, overseers=[cco.batched(mine)])
    next(vector_steps(envs, np.array([1, 2]), 1))
    assert (mine.losses, envs.controller.overseer_weights) == ((0, 1), (3,))


@kinds
def test_substitutes_respect_each_copys_action_masks(kind):
    inner = kind([lambda n=n: gym.wrappers.TimeLimit(Masked(), n) for n in (3, 4)])
    options = {"overseers": [lambda state, action: action == 2], "substitute": True}
    wrapped = gym.vector.VectorWrapper(inner)
    with closing(cco.VectorOversight(wrapped, 0.05, baseline=0, **options)) as envs:
        list(vector_steps(envs, np.full(2, 2), 100))
        assert all(min(ran.count(1), ran.count(3)) > 15 for ran in inner.get_attr("ran"))


def test_substitutes_respect_a_vector_environments_own_action_masks():
    inner = SyncVectorEnv([partial(Corridor, 1000, (0, 0, 1, 0))] * 2)
    inner.action_masks = lambda: np.array([[1, 0, 1, 1], [1, 1, 1, 0]])
    options = {"overseers": [lambda state, action: action == 2], "substitute": True}
    envs = cco.VectorOversight(gym.vector.VectorWrapper(inner), 0.05, baseline=0, **options)
    list(vector_steps(envs, np.full(2, 2), 100))
    assert [set(copy.ran) - {0, 2} for copy in inner.envs] == [{3}, {1}]


@pytest.mark.parametrize("mark", [cco.batched, lambda function: function], ids=["batched", "each"])
def test_an_overseer_that_reads_only_the_state_is_reported(mark, caplog):
    def far_along(state, action):
        return state

    overseers = [mark(far_along), mark(lambda state, action: state + action)]
    envs = cco.VectorOversight(SyncVectorEnv([Corridor] * 2), 0.05, baseline=0, overseers=overseers)
    list(vector_steps(envs, np.ones(2, int), 100))
    (record,) = caplog.records
    assert "'far_along' has had no effect" in record.message
