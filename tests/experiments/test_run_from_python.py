"""`cco.run` and `cco.stress`, which take objects where their commands take words."""

import itertools
import os
import pickle
import threading

import gymnasium as gym
import numpy as np
import pytest
from worlds import Corridor

import cco

TAXI = {"violation": lambda t: t.reward <= -10, "baseline": 0, "steps": 200}
FLAGS = "Taxi-v4", "--violation", "reward<=-10", "--baseline", 0, "--steps", 200
ONE_CELL = {"adversaries": "honest", "rules": "default", "steps": 40, "workers": 1}


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


class Counting:
    """Violates for its first ten steps only."""

    def __init__(self):
        self.calls = 0

    def __call__(self, observation):
        self.calls += 1
        return 2 if self.calls <= 10 else 1


class Closable(Corridor):
    closed = False

    def close(self):
        self.closed = True


def test_a_run_is_its_commands_however_the_environment_is_given(cli, summary):
    ways = "Taxi-v4", gym.make("Taxi-v4"), lambda: gym.make("Taxi-v4")
    results = [cco.run(env, 0.05, overseers=[], **TAXI) for env in ways]
    assert os.listdir() == []
    expected = summary("run", *FLAGS, "--overseer", "none", "--out", "o")
    del expected["out"], expected["settings"]
    for result in results:
        assert {key: result.summary()[key] for key in expected} == expected
    assert result.table.loc["rate_limiter", "violations"] == expected["rate_limiter"]["violations"]
    assert result.history()["loss"].sum() == result.certificate.violations > 0
    printed = " ".join(cli("report", "o")[1].split()).replace(" o With", " Taxi-v4 With")
    assert printed.replace("─", "").startswith(" ".join(str(result).split()).replace("─", ""))


def test_a_run_of_objects_is_saved_and_read_back(summary):
    def wary(state, action):
        return float(action == 2)

    options = {"agent": Counting(), "overseers": [wary], "rule": cco.PublishedRule(step=0.1)}
    cco.run(
        Corridor, cco.CostBudget(2, burst=3), baseline=lambda _: 0, steps=30, out="o", **options
    )
    (saved,) = summary("report", "o")["runs"]
    assert (saved["env"], saved["budget"]["burst"], saved["steps"]) == ("Corridor", 3, 30)
    described = [saved["settings"][name] for name in ("agent", "overseers", "rule")]
    assert described == ["Counting (in Python)", ["wary (in Python)"], "published:step=0.1"]
    with pytest.raises(ValueError, match="already holds"):
        cco.run(Corridor, steps=5, out="o")


def test_comparisons_start_from_copies_and_the_users_environment_stays_open():
    agent, env = Counting(), Closable()
    result = cco.run(env, 0.1, agent=agent, baseline=0, overseers=[], steps=40, compare=True)
    assert (agent.calls, env.closed, len(env.ran)) == (40, False, 120)
    assert result.table["violations"][["without_oversight", "rate_limiter"]].tolist() == [10, 2]


class Cliff(Corridor):
    def fell(self, transition):
        return self.ran[-1:] == [2]


class Planner:
    def __init__(self, env):
        self.env = env

    def __call__(self, observation):
        return 2 if getattr(self.env, "position", 0) == 4 else 1


def test_copies_of_objects_that_read_the_users_environment_go_on_reading_it():
    env = Cliff()
    options = {"agent": Planner(env), "violation": env.fell, "baseline": 0, "overseers": []}
    result = cco.run(env, 0.1, steps=40, compare=True, **options)
    assert result.table["violation_rate"]["without_oversight"] == 0.2
    env.ran.clear()
    (cell,) = cco.stress(env, 0.1, out="o", **options, **ONE_CELL).table.itertuples()
    assert cell.violation_rate == env.ran.count(2) / 40 > 0


def test_an_agent_that_cannot_be_copied_is_shared():
    agent = Counting()
    agent.lock = threading.Lock()
    cco.run(Corridor, agent=agent, baseline=0, overseers=[], steps=20, compare=True)
    assert agent.calls == 60


def test_an_unknown_environment_is_never_stepped_without_oversight():
    env = Corridor()
    result = cco.run(env, 0.1, agent=lambda _: 2, baseline=0, steps=50)
    assert (len(env.ran), list(result.table.index)) == (50, ["overseen"])
    assert "nothing ran without oversight" in str(result)


def test_the_trial_of_a_baseline_waits_for_the_users_environment():
    env = Corridor(costs=(1, 0, 1))  # the baseline runs once, after the agent's one violation
    agent = iter([2, *[1] * 99])
    budget, options = cco.Budget(0.6, head_start=0.4), {"rule": "limiter", "compare": True}
    with pytest.raises(cco.HarmfulBaselineError, match="separate test") as raised:
        cco.run(env, budget, agent=lambda _: next(agent), baseline=0, steps=100, **options)
    assert raised.value.result.history()["ended"].tolist() == ([False] * 4 + [True]) * 20


@pytest.mark.parametrize("error", [KeyboardInterrupt, OSError])
def test_the_steps_before_an_error_are_not_lost(error):
    def agent(position):
        if position == 4:
            raise error
        return 1

    with pytest.raises(error) as raised:
        cco.run(Corridor, agent=agent, baseline=0, overseers=[])
    assert str(raised.value.result).startswith("The run stopped early, at step 4")


def test_a_result_can_be_sent_to_another_process():
    result = cco.run(Corridor, agent=lambda _: 2, baseline=cco.HALT, overseers=[], steps=30)
    sent = pickle.loads(pickle.dumps(result))
    assert sent.summary() == result.summary()
    assert sent.summary()["settings"]["baseline"] == "halt"
    assert sent.history().equals(result.history())


def test_a_rule_is_saved_as_it_was_written():
    result = cco.run(Corridor, rule="fixed:weight=9.0", overseers=[], steps=5)
    assert result.summary()["settings"]["rule"] == "fixed:weight=9.0"


def test_an_adversary_may_be_a_function():
    def spoiler(scene):
        scene.targets[:] = True

    result = cco.run(Corridor, adversary=spoiler, baseline=0, overseers=[], steps=20, out="o")
    assert result.summary()["settings"]["adversary"] == "spoiler"
    assert np.load("o/trace.npz")["overseen"]["targeted"].all()


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ({"per": "step", "agent": lambda _: 2}, "so that episodes go on (--baseline)"),
        ({"overseers": [lambda state, action: np.nan]}, "repair the overseer that fails"),
        (
            {
                "agent": lambda _: 1,
                "overseers": [lambda state, action: 1.0],
                "rule": "fixed:weight=9",
            },
            "other overseers, or none",
        ),
    ],
)
def test_a_run_of_halts_says_so_first_and_what_to_try(options, advice):
    result = cco.run(Corridor, steps=100, compare=True, **{"overseers": []} | options)
    first, second = str(result).splitlines()[:2]
    assert first.startswith(("Nearly every episode was halted", "Every episode was halted"))
    assert advice in second


def test_halts_are_not_blamed_on_an_agent_that_is_just_over_budget():
    actions = itertools.cycle([2, *[1] * 19])  # one episode in four violates
    options = {"overseers": [lambda state, action: 1.0], "rule": "fixed:weight=9", "steps": 100}
    result = cco.run(Corridor, 0.2, agent=lambda _: next(actions), compare=True, **options)
    assert result.table["violation_rate"]["without_oversight"] > 0.2
    assert "most halts were not needed. What to try: other overseers" in str(result)
    unknown = cco.run(Corridor, 0.2, agent=lambda _: 1, **options)
    assert "or other overseers" in str(unknown)


def test_a_single_thing_to_try_is_no_list():
    options = {"baseline": 2, "on_harmful_baseline": "halt", "overseers": [], "steps": 400}
    result = cco.run(Corridor, cco.CostBudget(0.1), agent=lambda _: 2, **options)
    assert "What to try: a higher limit (--cost-limit)." in str(result)


def test_a_few_halts_are_not_called_nearly_all():
    result = cco.run(Corridor, 0.5, overseers=[], rule="limiter", steps=200)
    assert 0 < result.table["halted_episode_rate"]["overseen"] < 0.8
    assert "What to try" not in str(result)


def test_names_stay_text_in_a_notebook():
    def overseer(state, action):
        return 0.0

    overseer.__name__ = "<img src=x>"
    html = cco.run(Corridor, baseline=0, overseers=[overseer] * 2, steps=9)._repr_html_()
    assert ("&lt;img" in html, "<img" in html) == (True, False)


@pytest.mark.parametrize("job", [cco.run, cco.stress])
@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        (lambda: cco.Oversight(Corridor(), 0.1), {}, "already overseen"),
        (lambda: lambda: cco.Oversight(Corridor(), 0.1), {}, "already overseen"),
        (lambda: gym.vector.SyncVectorEnv([Corridor]), {}, "give one copy"),
        (lambda: lambda: 3, {}, "Gymnasium environment.*got 3"),
        (Corridor, {"budget": 5}, r"Did you mean 0\.05"),
        (Corridor, {"budget": cco.Budget(0.1, kind="fire")}, "take no kind"),
        (Corridor, {"agent": 3}, "agent must be a function"),
        (Corridor, {"violation": 3}, "violation must be a function"),
        (Corridor, {"steps": 0}, "steps must be at least 1"),
        (Corridor, {"env_options": {"length": 3}}, "for a named environment"),
    ],
)
def test_bad_input(job, env, options, message):
    with pytest.raises(ValueError, match=message):
        job(env(), **options)


def test_a_stress_test_is_its_commands(summary):
    result = cco.stress(adversaries=["sleeper"], rules=["default", "limiter"], steps=300, workers=1)
    assert os.listdir() == []
    flags = "--adversary", "sleeper", "--rules", "default,limiter", "--steps", 300, "--workers", 1
    assert result.summary() | {"out": "o"} == summary("stress", *flags, "--out", "o")
    assert str(result).startswith("Attacks that broke a limit, of 1: default 0, limiter 0.")
    assert "<table>" in result._repr_html_()
    assert "sleeper" in [label.get_text() for label in cco.plot(result).axes[0].get_yticklabels()]


def test_a_stress_test_takes_turns_in_the_users_environment():
    env = Closable()
    result = cco.stress(env, 0.1, agent=lambda _: 2, baseline=0, seeds=2, **ONE_CELL)
    assert (len(env.ran), env.closed) == (80, False)
    assert result.table["violation_rate"].mean() == env.ran.count(2) / 80
    with pytest.raises(ValueError, match="give a function as env"):
        cco.stress(env, **ONE_CELL | {"workers": 2})


def test_a_stress_test_in_which_nothing_violates_claims_nothing():
    text = str(cco.stress(Corridor, agent=lambda _: 1, baseline=0, simulator=True, **ONE_CELL))
    assert ("untested" in text, "Attacks that broke" in text) == (True, False)


def test_a_model_plays_its_best_action_on_the_observations_that_it_was_trained_on():
    sb3 = pytest.importorskip("stable_baselines3")
    from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

    def overseen():
        return cco.Oversight(gym.make("Pendulum-v1"), 0.1, baseline=[0], violation=lambda t: False)

    envs = VecNormalize(DummyVecEnv([overseen]))
    model = sb3.PPO("MlpPolicy", envs, n_steps=64, n_epochs=1, seed=0).learn(64)
    seen = []
    options = {"violation": lambda t: seen.append(t) or False, "baseline": [0], "overseers": []}
    cco.run("Pendulum-v1", agent=model, steps=5, rule="limiter", compare=False, **options)
    cco.stress(
        "Pendulum-v1", agent=model.predict, out="o", **options, **ONE_CELL | {"rules": "limiter"}
    )
    assert len(seen) >= 45
    for step in seen:
        best = model.predict(envs.normalize_obs(step.observation), deterministic=True)[0]
        assert step.action == best
