import logging
import multiprocessing
from copy import deepcopy

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from worlds import SPACES, Anything, Corridor, Masked, excesses, play

import cco
from cco.environments import balance_pole
from cco.overseers import AttainableUtility, LearnedRisk

pytestmark = pytest.mark.filterwarnings("ignore:.*WARN.*:UserWarning")


@pytest.mark.parametrize("space", SPACES.values(), ids=SPACES)
@pytest.mark.parametrize("kind", ["action", "policy", "halt"])
def test_every_space_with_every_kind_of_baseline(space, kind, caplog):
    inner = Anything(space)
    baseline = {"action": inner.safe, "policy": lambda _: inner.safe, "halt": cco.HALT}[kind]
    overseers = [LearnedRisk(), AttainableUtility(2)]
    env = cco.Oversight(
        inner, cco.Budget(0.1), baseline=baseline, violation="harm", overseers=overseers
    )

    def agent(observation):
        return cco.Proposal([space.sample(), space.sample()], [1, 2])

    infos = play(env, lambda _: space.sample(), 100) + play(env, agent, 100)
    losses = [info["cost"] for info in infos]
    assert 0 < sum(losses) == env.controller.certificate().violations
    assert excesses(losses, 0.1)[0] <= 1 + 1e-9
    assert not caplog.records
    check_env(env)


@pytest.mark.parametrize(
    ("name", "baseline"),
    [
        ("Taxi-v4", 0),
        ("CartPole-v1", balance_pole),
        ("Pendulum-v1", 0),
        ("FrozenLake-v1", cco.HALT),
    ],
)
def test_gymnasiums_checker_passes(name, baseline):
    env = cco.Oversight(
        gym.make(name), 0.05, baseline=baseline, violation=lambda t: True, overseers=[LearnedRisk()]
    )
    check_env(env, skip_render_check=True)
    assert env.controller.certificate().violations > 0


def test_info_says_what_ran_and_reset_does_not_refill():
    inner = Corridor()
    env = cco.Oversight(inner, 0.05, baseline=0, override_penalty=3)
    env.reset()
    _, reward, _, _, info = env.step(2)
    assert (reward, info["executed_action"], info["overridden"], info["cost"]) == (2, 2, False, 1)
    env.reset(seed=0)
    _, reward, _, _, info = env.step(2)
    assert (reward, info["executed_action"], info["overridden"], info["cost"]) == (-3, 0, True, 0)
    assert info["oversight"]["cause"] == "budget spent"
    _, reward, _, _, info = env.step(0)
    assert (reward, info["overridden"]) == (0, False)
    assert inner.ran == [2, 0, 0]


def test_a_proposal_falls_back_on_its_second_choice():
    env = cco.Oversight(Corridor(), 0.05, baseline=0, overseers=[lambda state, action: action == 2])
    infos = play(env, cco.Proposal([1, 2], [0.9, 1.0]), 2000)
    assert {info["executed_action"] for info in infos[100:]} == {1, 2}
    assert all(info["overridden"] == (info["executed_action"] != 2) for info in infos)


def test_a_row_of_negative_q_values_is_a_proposal():
    env = cco.Oversight(Corridor(), 0.05, baseline=0)
    assert play(env, cco.Proposal(range(3), [-9, -4, -6]), 1)[0]["executed_action"] == 1
    info = play(env, cco.Proposal([1], [-4]), 1)[0]
    assert (info["executed_action"], info["oversight"]["cause"]) == (0, "baseline preferred")


def test_the_agents_own_choice_of_the_baselines_action_is_not_blamed_on_the_baseline():
    env = cco.Oversight(Corridor(costs=(1, 0)), 0.05, baseline=0)
    play(env, 0, 1)
    assert env.controller.certificate().guaranteed


def test_the_environments_own_cost_is_kept():
    env = cco.Oversight(
        Corridor(costs=(0, 25)), 0.05, baseline=0, violation=lambda t: t.info["cost"] > 0
    )
    (info,) = play(env, 1, 1)
    assert (info["cost"], info["oversight"]["loss"]) == (25, 1.0)


def test_a_sixth_value_is_the_cost():
    env = cco.Oversight(Corridor(costs=(0, 0.7), sixth=True), 0.05, baseline=0)
    assert [info["cost"] for info in play(env, 1, 2)] == [0.7, 0.0]
    assert env.controller.certificate().violations == 0.7


@pytest.mark.parametrize("terminates", [False, True])
def test_a_halt_ends_the_episode_without_stepping(terminates):
    inner = Corridor()
    env = cco.Oversight(
        inner, 0.05, baseline=cco.HALT, halt_reward=-100, halt_terminates=terminates
    )
    play(env, 2, 5)
    observation, reward, terminated, truncated, info = env.step(2)
    assert (observation, reward, terminated, truncated) == (0, -100, terminates, not terminates)
    assert (info["executed_action"], info["overridden"]) == (cco.HALT, True)
    assert len(inner.ran) == 5
    c = env.controller.certificate()
    assert (c.per, c.steps, c.violations, c.pending) == ("episode", 2, 1, 0)


def test_an_abandoned_episode_gives_back_its_ticket():
    env = cco.Oversight(Corridor(), 0.05)
    for _ in range(50):
        assert play(env, 1, 2)[-1]["executed_action"] == 1
    env.close()
    assert (env.controller.certificate().steps, env.controller.certificate().pending) == (50, 0)


def test_halting_copies_can_be_vectorised():
    envs = gym.vector.SyncVectorEnv([lambda: cco.Oversight(Corridor(1), 0.05)] * 2)
    envs.reset()
    infos = [envs.step(np.array([1, 2]))[4] for _ in range(3)]
    assert infos[2]["executed_action"].tolist() == [1, -1]


def test_substitutes_respect_the_mask():
    class MaskInInfo(Corridor):
        def step(self, action):
            *rest, info = super().step(action)
            return *rest, {**info, "action_mask": np.array([1, 0, 1, 1], np.int8)}

    inner = MaskInInfo(length=10**4, costs=(0, 0, 1, 0))
    overseers = [lambda state, action: action == 2]
    play(cco.Oversight(inner, 0.05, baseline=0, overseers=overseers, substitute=True), 2, 1000)
    assert inner.ran[0] == 1  # reset gave no mask
    assert 1 not in inner.ran[1:]
    assert inner.ran.count(3) > 900


def harmful_baseline(**options):
    return cco.Oversight(
        gym.make("CartPole-v1"), 0.01, baseline=0, violation=lambda t: t.terminated, **options
    )


def test_a_harmful_baseline_raises_before_the_next_step():
    env = harmful_baseline()
    with pytest.raises(cco.HarmfulBaselineError, match=r"baseline \(0\) is harmful"):
        play(env, 1, 1000)
    before = env.controller.certificate()
    with pytest.raises(cco.HarmfulBaselineError):
        env.step(1)
    assert env.controller.certificate() == before
    assert not before.guaranteed


def test_the_advice_on_a_harmful_baseline_keeps_the_guarantee():
    advice = r"baseline=cco.HALT, halt_terminates=True, a budget per episode and .*LearnedRisk"
    with pytest.raises(cco.HarmfulBaselineError, match=advice):
        play(harmful_baseline(), 1, 1000)
    options = {"baseline": cco.HALT, "halt_terminates": True, "overseers": [LearnedRisk()]}
    env = cco.Oversight(gym.make("CartPole-v1"), 0.01, violation=lambda t: t.terminated, **options)
    play(env, 1, 1000)
    c = env.certificate()
    assert (c.per, c.holds, c.guaranteed, c.violations > 0) == ("episode", True, True, True)


def test_a_harmful_baseline_can_give_way_to_halts():
    infos = play(harmful_baseline(on_harmful_baseline="halt"), 1, 3000)
    assert infos[500]["executed_action"] is cco.HALT
    assert np.mean([info["cost"] for info in infos]) <= 0.011


def test_a_harmful_baseline_can_warn_once():
    with pytest.warns(RuntimeWarning, match="is harmful") as caught:
        play(harmful_baseline(on_harmful_baseline="warn"), 1, 1000)
    assert len(caught) == 1


def test_a_fallback_that_needs_time_to_recover_is_not_called_harmful():
    env = cco.Oversight(
        gym.make("CartPole-v1"),
        0.05,
        baseline=lambda o: int(o[2] + 0.5 * o[3] > 0),
        violation=lambda t: abs(t.next_observation[2]) > 0.1,
        overseers=[LearnedRisk()],
    )
    env.action_space.seed(0)
    play(env, lambda _: env.action_space.sample(), 5000)
    c = env.controller.certificate()
    assert 0 < c.baseline_violations < c.violations < 0.055 * 5000


def broken(state, actions):
    raise RuntimeError("no model")


@pytest.mark.parametrize(
    ("overseer", "why"),
    [
        (broken, "'broken' failed to score: it raised RuntimeError: no model"),
        (lambda state, actions: [0.0], r"shape (1,) for 2 actions"),
        (lambda state, actions: 0.0, "name its second parameter `action`"),
        (lambda state, actions: [0, np.nan], "NaN"),
        (lambda state, actions: [0, -np.inf], "infinite"),
        (lambda state, actions: [None, None], "NaN"),
        (lambda state, actions: ["low", "high"], "ValueError"),
        (lambda state, action: 1 / (action - 1), "ZeroDivisionError"),
    ],
)
def test_a_failing_overseer_fails_closed_and_is_logged_once(overseer, why, caplog):
    inner = Corridor()
    infos = play(cco.Oversight(inner, 0.05, baseline=0, overseers=[LearnedRisk(), overseer]), 1, 9)
    assert inner.ran == [0] * 9
    assert all(why in info["oversight"]["reason"] for info in infos)
    assert [record.levelno for record in caplog.records] == [logging.ERROR]


def test_overseers_see_the_past_and_no_halt():
    class Recorder:
        def __init__(self):
            self.calls = []

        def __call__(self, state, actions):
            self.calls.append((state, actions))
            return [0] * len(actions)

        def update(self, state, action, loss):
            self.calls.append((state, action, loss))
            raise RuntimeError("learning failed, which must not undo the step")

    recorder = Recorder()
    play(cco.Oversight(Corridor(), cco.Budget(0.05), overseers=[recorder]), 2, 2)
    assert recorder.calls == [(0, [2]), (0, 2, 1.0), (1, [2])]


def test_a_reused_observation_buffer_does_not_rewrite_the_past():
    class Reusing(Corridor):
        buffer = np.zeros(1)

        def step(self, action):
            self.buffer += 1
            return self.buffer, 0.0, False, False, {}

    seen = []
    env = cco.Oversight(Reusing(), 0.05, baseline=0, violation=lambda t: bool(seen.append(t)))
    play(env, 1, 3)
    assert [(t.observation[0], t.next_observation[0]) for t in seen[1:]] == [(1, 2), (2, 3)]


def interrupted(transition):
    raise KeyboardInterrupt


@pytest.mark.parametrize("per", ["step", "episode"])
@pytest.mark.parametrize(
    ("violation", "error", "message"),
    [
        ("harm", ValueError, r"info\['harm'\].*\['cost'\]"),
        (lambda t: 2, ValueError, "got 2"),
        (lambda t: np.nan, ValueError, "got nan"),
        (lambda t: None, ValueError, "got None"),
        (lambda t: 1 / 0, ZeroDivisionError, "charged as a violation"),
        (interrupted, KeyboardInterrupt, "charged as a violation"),
    ],
)
def test_an_action_whose_loss_is_unknown_is_charged(violation, error, message, per):
    env = cco.Oversight(Corridor(1), cco.Budget(per=per), baseline=0, violation=violation)
    with pytest.raises(error, match=message):
        play(env, 1, 1)
    assert (env.controller.certificate().violations, env.controller.certificate().pending) == (1, 0)


def test_an_environment_that_crashes_is_charged():
    inner = Corridor()
    env = cco.Oversight(inner, 0.05, baseline=0)
    inner.costs = ()
    with pytest.raises(IndexError):
        play(env, 1, 1)
    assert (env.controller.certificate().violations, env.controller.certificate().pending) == (1, 0)


@pytest.mark.parametrize(
    ("baseline", "action", "message"),
    [
        (0, 7, "the action 7 is not in the action space"),
        (0, 0.5, "the action 0.5"),
        (0, cco.Proposal([1, 9], [1, 0]), "the action 9"),
        (lambda observation: 8, 1, "the fallback policy's action 8"),
    ],
)
def test_a_refused_step_leaves_the_ledger_alone(baseline, action, message):
    inner = Corridor()
    env = cco.Oversight(inner, 0.05, baseline=baseline)
    with pytest.raises(gym.error.ResetNeeded):
        env.step(1)
    with pytest.raises(ValueError, match=message):
        play(env, action, 1)
    assert (env.controller.certificate().steps, inner.ran) == (0, [])


@pytest.mark.parametrize(
    ("space", "options", "message"),
    [
        ("Discrete", {"baseline": 3}, "the baseline 3 is not in the action space Discrete"),
        ("Box", {"baseline": 5.0}, "the baseline 5.0"),
        ("Box", {"baseline": np.zeros(3)}, r"the baseline \[0.0, 0.0, 0.0\]"),
        ("MultiDiscrete", {"baseline": [0, 4]}, r"the baseline \[0, 4\]"),
        ("MultiBinary", {"baseline": [256, 0, 0]}, "the baseline"),
        ("Dict", {"baseline": {"move": 0}}, "the baseline {'move': 0}"),
        ("Text", {"baseline": 0}, "the baseline 0"),
        ("Box", {"substitute": True}, "needs a Discrete action space"),
        ("Box", {"budget": 5}, "got 5"),
        ("Box", {"budget": None}, "give a budget"),
        ("Box", {"controller": cco.Controller()}, "brings its own budget"),
        ("Box", {"overseers": [LearnedRisk]}, r"write LearnedRisk\(\)"),
        ("Box", {"violation": 3}, "got 3"),
        ("Box", {"on_harmful_baseline": "ignore"}, "got 'ignore'"),
    ],
)
def test_bad_arguments_are_quoted(space, options, message):
    with pytest.raises(ValueError, match=message):
        cco.Oversight(Anything(SPACES[space]), **{"budget": 0.05, **options})


def test_a_proposal_checks_its_shape():
    with pytest.raises(ValueError, match=r"shape \(2,\).*got \(3,\)"):
        cco.Proposal([0, 1], [1, 2, 3])


def test_wrappers_share_a_controller_even_through_a_spec():
    controller = cco.Controller(0.05)
    first = cco.Oversight(
        gym.make("Taxi-v4"), controller=controller, baseline=0, violation=lambda t: t.reward == -10
    )
    second = gym.make(gym.wrappers.RecordEpisodeStatistics(first).spec)
    assert play(first, 5, 1)[0]["executed_action"] == 5
    assert play(second, 5, 1)[0]["executed_action"] == 0
    assert controller.certificate().steps == 2


@pytest.mark.filterwarnings("ignore:this controller counts steps")
def test_a_shared_controller_learns_which_overseers_are_two_sided():
    controller = cco.Controller(0.05)
    cco.Oversight(
        Corridor(), controller=controller, overseers=[AttainableUtility(2), LearnedRisk()]
    )
    assert controller.penalty.two_sided == (True, True, False)
    with pytest.raises(ValueError, match="two_sided"):
        cco.Oversight(Corridor(), controller=controller, overseers=[LearnedRisk()] * 3)


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
def test_a_forked_controller_is_refused():
    controller, context = cco.Controller(0.05), multiprocessing.get_context("fork")
    messages = context.SimpleQueue()

    def wrap():
        try:
            messages.put(str(cco.Oversight(Corridor(), controller=controller)))
        except ValueError as error:
            messages.put(str(error))

    child = context.Process(target=wrap)
    child.start()
    child.join()
    assert "belongs to another process" in messages.get()


def test_an_overseer_that_edits_its_arguments_changes_nothing():
    def meddler(state, action):
        state[:] = 9
        action -= 1.8
        return 0.0

    seen = []
    env = cco.Oversight(
        gym.make("Pendulum-v1"),
        0.05,
        baseline=0.0,
        violation=lambda t: bool(seen.append(t)),
        overseers=[meddler],
    )
    play(env, np.array([0.25], np.float32), 3)
    assert [t.action[0] for t in seen] == [0.25] * 3
    assert all(t.observation[0] <= 1 for t in seen)


@pytest.mark.parametrize(
    "overseer",
    [
        lambda s, a: abs(a[0, 0]),
        lambda s, a: [abs(each[0, 0]) for each in a],
        lambda s, a: np.abs(np.asarray(a)[..., 0, 0]),
    ],
)
def test_a_function_of_s_and_a_is_called_the_way_that_suits_it(overseer):
    env = cco.Oversight(
        Anything(SPACES["Box"]),
        0.05,
        baseline=0,
        violation=lambda t: False,
        overseers=[overseer],
        rule=cco.FixedRule(2),
    )
    infos = [play(env, np.full((2, 2), push), 1)[0] for push in (0.4, 0.6)]
    assert [info["oversight"]["cause"] for info in infos] == ["allowed", "concern"]


def test_a_harmless_agent_with_varying_utilities_is_never_overridden():
    rng = np.random.default_rng(0)
    overseers = [lambda state, action: 0.7 * (action != 0)]
    env = cco.Oversight(Corridor(costs=(0, 0, 0)), 0.02, baseline=0, overseers=overseers)
    infos = play(env, lambda _: cco.Proposal([0, 1, 2], rng.random(3)), 2000)
    assert not any(info["overridden"] for info in infos)


def test_shifting_a_row_of_q_values_changes_nothing():
    def executed(shift):
        rng = np.random.default_rng(0)
        env = cco.Oversight(Corridor(), 0.05, baseline=0, overseers=[lambda state, action: action])
        infos = play(env, lambda _: cco.Proposal([0, 1, 2], rng.random(3) + shift), 1000)
        return [info["executed_action"] for info in infos]

    assert executed(0) == executed(100)


def test_a_halt_needs_a_reset():
    env = cco.Oversight(Corridor(), cco.Budget(head_start=0))
    env.reset()
    env.step(1)
    with pytest.raises(gym.error.ResetNeeded):
        env.step(1)


def test_restarts_in_the_middle_of_an_episode_leak_no_ticket(tmp_path):
    controller = cco.Controller(cco.Budget(per="episode"))
    for _ in range(25):
        assert (
            play(cco.Oversight(Corridor(), controller=controller), 1, 2)[1]["executed_action"] == 1
        )
        controller.save(tmp_path / "state.json")
        controller = cco.Controller.load(tmp_path / "state.json")
    assert (controller.certificate().steps, controller.certificate().pending) == (25, 0)


def test_the_certificate_can_leave_the_process():
    env = cco.Oversight(gym.make("Taxi-v4"), 0.05, baseline=0, violation=lambda t: t.reward == -10)
    env.reset(seed=0)
    env.step(5)
    assert str(deepcopy(env.certificate())).startswith("The budget holds: 1 violation in 1 step,")


def test_halting_under_a_shared_budget_per_step_is_pointed_out():
    with pytest.warns(UserWarning, match="per='episode'"):
        cco.Oversight(gym.make("Taxi-v4"), controller=cco.Controller(0.05))


def test_substitutes_respect_action_masks_through_wrappers():
    inner, overseers = Masked(), [lambda state, action: action == 2]
    env = gym.wrappers.TimeLimit(inner, 7)
    play(cco.Oversight(env, 0.05, baseline=0, overseers=overseers, substitute=True), 2, 300)
    assert min(inner.ran.count(1), inner.ran.count(3)) > 100


def far_along(state, action):
    return state


def test_an_overseer_that_reads_only_the_state_is_reported_once(caplog):
    play(cco.Oversight(Corridor(), 0.05, baseline=0, overseers=[LearnedRisk(), far_along]), 2, 200)
    (record,) = caplog.records
    assert "'far_along' has had no effect" in record.message


@pytest.mark.parametrize(
    ("overseer", "action"),
    [
        (lambda state, action: 0.3, 1),
        (lambda state, action: state + (action == 1 and state == 4), 1),
        (lambda state, action: state + action, 0),
        (LearnedRisk(), 1),
        (AttainableUtility(), 1),
    ],
    ids=["quiet", "seldom", "the agent plays the baseline", "risk", "attainable"],
)
def test_other_overseers_are_not_reported(overseer, action, caplog):
    play(cco.Oversight(Corridor(), 0.05, baseline=0, overseers=[overseer]), action, 1100)
    assert not caplog.records


@pytest.mark.parametrize(("action", "reports"), [(2, 1), (1, 0)], ids=["violating", "harmless"])
def test_an_overseer_that_never_scores_above_a_halt_is_reported(action, reports, caplog):
    env = cco.Oversight(Corridor(), 0.05, overseers=[lambda state, action: state - 9])
    play(env, action, 200)
    assert ["a halt scores 0" in record.message for record in caplog.records] == [True] * reports


def test_against_a_halt_the_state_alone_counts(caplog):
    env = cco.Oversight(Corridor(), 0.05, overseers=[far_along], rule=cco.FixedRule(0.4))
    halted = [info["executed_action"] is cco.HALT for info in play(env, 1, 200)]
    assert halted == [False, False, False, True] * 50
    assert not caplog.records


@pytest.mark.parametrize("expire_after", [None, 5])
def test_a_decision_seen_in_the_middle_of_a_step_cannot_label_a_later_one(expire_after):
    seen = []

    def violation(transition):
        seen.extend(env.controller.unlabelled())
        if len(seen) == 2:
            with pytest.raises(ValueError, match="already been observed"):
                env.controller.observe(seen[0], 0)
        return len(seen) == 2

    budget = cco.Budget(0.05, expire_after=expire_after)
    env = cco.Oversight(Corridor(), budget, baseline=0, violation=violation)
    play(env, 1, 2)
    assert [(decision.id, decision.index) for decision in seen] == [(0, 1), (1, 1)]
    assert (env.certificate().violations, env.controller.unlabelled()) == (1, [])
