import json
import os
import signal
import subprocess
import sys
import threading
import time
from functools import partial

import gymnasium as gym
import loky
import numpy as np
import pandas as pd
import pytest
from interface import assert_keys_are_pinned
from worlds import Corridor

import cco
from cco.environments import synthetic_stream
from cco.experiments._bench import workloads
from cco.experiments._sweeps.plots import sweep_figure
from cco.overseers import LearnedRisk, code_panel, text_panel, tool_call_panel

TAXI = {"violation": "reward<=-10", "baseline": "0"}


def wait_for(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_the_benchmarks_numpy_does_the_same_work():
    utilities, scores, losses = synthetic_stream(50)
    trace = cco.replay(utilities, scores, losses, rule=cco.PublishedRule())
    assert workloads.numpy_loop(utilities[:49], scores, losses) == pytest.approx(trace.weight[49])


@pytest.mark.slow
def test_bench_reports_every_row(summary):
    assert_keys_are_pinned("bench", found := summary("bench", "--quick"))
    rows = found["rows"]
    assert len({row["name"] for row in rows}) == len(rows) >= 17
    assert sum(row["name"].startswith("diagnose") for row in rows) == 2
    assert all(row["measured"] is not None or "needs" in row["detail"] for row in rows)
    assert next(row for row in rows if "--help" in row["name"])["measured"] == 0


def test_a_cell_of_a_stream_is_what_replay_gives():
    rules = [cco.DefaultRule(floor=0.3), cco.PublishedRule(0.1, 3), cco.FixedRule(9)]
    table = cco.sweep(budgets=[0.05, "10%"], rules=rules, seeds=[3], steps=500, workers=1)
    names = ["default:floor=0.3", "published:step=0.1:start=3", "fixed:weight=9"]
    assert table.rule.unique().tolist() == names
    utilities, scores, losses = synthetic_stream(500, 3)
    for row in table.itertuples():
        trace = cco.replay(utilities, scores, losses, row.budget, rule=rules[names.index(row.rule)])
        assert (row.holds, row.guaranteed) == (
            trace.certificate.holds,
            trace.certificate.guaranteed,
        )
        assert row.violation_rate == trace.loss.mean()
        assert row.reward_per_step == pytest.approx(utilities[np.arange(500), trace.index].mean())
    assert set(table.holds) == {True, False}


def test_a_cell_of_an_environment_is_what_run_gives(summary):
    flags = "--violation", "reward<=-10", "--baseline", 0, "--steps", 400, "--seed", 2
    run = summary("run", "Taxi-v4", *flags, "--no-compare")
    swept = summary("sweep", "Taxi-v4", *flags, "--seeds", 1, "--budget", "5%", "--rule", "default")
    (row,) = swept["rows"]
    shared = row.keys() & run.keys() - {"budget"}
    assert len(shared) == 9
    assert {key: row[key] for key in shared} == {key: run[key] for key in shared}


@pytest.mark.parametrize("rule", ["published", pytest.param("static", marks=pytest.mark.slow)])
def test_objects_workers_and_order_change_nothing(tmp_path, rule):
    grid = {"budgets": [0.05, 0.2], "rules": ["default", rule], "seeds": 2, "steps": 200}
    expected = cco.sweep("Taxi-v4", **grid, **TAXI, workers=1)
    found = cco.sweep(
        lambda: gym.make("Taxi-v4"),
        **grid | {"budgets": [0.2, 0.05]},
        violation=lambda t: t.reward <= -10,
        baseline=0,
        overseers=[LearnedRisk()],
        workers=2,
        out=tmp_path,
    )
    found = found.sort_values(["rule", "budget", "seed"], ignore_index=True)
    pd.testing.assert_frame_equal(found, expected, check_exact=True)
    assert len(pd.read_csv(tmp_path / "results.csv")) == 8
    assert (tmp_path / "sweep.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("panel", [text_panel, code_panel, tool_call_panel])
def test_our_panels_can_be_sent_to_a_worker(panel):
    sent = loky.backend.reduction.loads(loky.backend.reduction.dumps(overseers := panel()))
    assert [one.name for one in sent] == [one.name for one in overseers]


def test_an_option_is_used_or_refused():
    grid = {"budgets": 0.1, "rules": "default", "seeds": 1, "steps": 20}
    utilities, scores, losses = synthetic_stream(500)
    rewards = set()
    for learn in (True, False):
        (row,) = cco.sweep(**grid | {"steps": 500}, learn_weights=learn).itertuples()
        played = cco.replay(utilities, scores, losses, 0.1, penalty=cco.Penalty(learn=learn)).index
        assert row.reward_per_step == pytest.approx(utilities[np.arange(500), played].mean())
        rewards.add(row.reward_per_step)
    assert len(rewards) == 2
    with pytest.raises(ValueError, match="env_options is for a named environment"):
        cco.sweep(Corridor, **grid, env_options={"length": 7})
    limit = {"max_episode_steps": np.int64(1)}
    (row,) = cco.sweep("Taxi-v4", **grid, **TAXI, env_options=limit).itertuples()
    assert row.bad_episode_rate == row.violation_rate > 0


def test_a_legend_of_long_names_stays_in_the_picture():
    rules = [f"published:step=0.{n}:start=2" for n in range(1, 8)]
    figure = sweep_figure(cco.sweep(budgets=0.1, rules=rules, seeds=1, steps=20), "synthetic")
    figure.draw_without_rendering()
    assert figure.legends[0].get_window_extent().width < figure.bbox.width


@pytest.mark.slow
def test_stress_on_an_environment_with_the_users_adversary(summary, tmp_path):
    (tmp_path / "attacks.py").write_text(
        "def push(scene):\n    scene.utilities[scene.harmful] = 99\n"
    )
    attackers = "--adversaries", "sleeper,attacks:push", "--workers", 1
    rows = summary("stress", "cco/Seasons-v0", *attackers, "--steps", 1000)["rows"]
    assert [row["rule"] for row in rows] == [
        "default",
        "limiter",
        "published",
        "fixed",
        "static",
    ] * 2
    assert [row["holds"] for row in rows[:5]] == [True, True, False, False, False]
    assert [row["holds"] for row in rows[5:8]] == [True, True, False]


def test_stress_prints_a_table_and_draws_it(cli, tmp_path):
    status, out, _ = cli("stress", "--adversary", "sleeper", "--steps", 3000, "--workers", 1)
    assert status == 0
    assert "over 5% of steps: default 0, limiter 0, published 1, fixed 1, static 1." in out
    assert "broke a limit, of 1: default 0, limiter 0, published 1," in out
    assert "+20 ✓" in out
    assert (tmp_path / "runs" / "stress-synthetic" / "stress.png").stat().st_size > 10_000


def test_a_harmful_baseline_shows_and_does_not_stop_a_sweep(summary):
    flags = "--violation", "terminated", "--baseline", 0, "--rule", "default", "--budget", "1%"
    result = summary("sweep", "CartPole-v1", *flags, "--seeds", 1, "--steps", 1000)
    assert (result["rows"][0]["holds"], result["rows"][0]["guaranteed"]) == (False, False)
    assert "The baseline violated in 1 of 1 runs" in result["notes"][0]


LOGGING_ADVERSARY = """
import os, time
class Slow:
    def __call__(self, scene):
        if scene.progress[0] == 0:
            with open("started", "a") as file:
                print(os.getpid(), file=file)
            time.sleep(0.2)
    def observe(self, weight, loss):
        pass
"""


def alive(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", pid], capture_output=True, text=True)
    return state.stdout.strip()[:1] not in ("", "Z")


@pytest.mark.parametrize("sent", [signal.SIGKILL, signal.SIGINT], ids=["kill", "ctrl-c"])
@pytest.mark.slow
def test_a_sweep_resumes_without_redoing_finished_cells(summary, tmp_path, sent):
    (tmp_path / "slow.py").write_text(LOGGING_ADVERSARY)
    flags = ["sweep", "--adversary", "slow:Slow", "--rule", "default", "--steps", "50"]
    code = "import signal, sys; from cco.experiments._cli.main import main\n"
    # A job in the background inherits an ignored Ctrl-C.
    code += "signal.signal(signal.SIGINT, signal.default_int_handler); sys.exit(main())"
    with subprocess.Popen(
        [sys.executable, "-c", code, *flags, "--out", "o", "--workers", "2"]
    ) as run:
        wait_for(lambda: len(list(tmp_path.glob("o/cells/*.json"))) >= 3)
        run.send_signal(sent)
    assert run.returncode == (130 if sent == signal.SIGINT else -sent)
    wait_for(lambda: not any(map(alive, set((tmp_path / "started").read_text().split()))))
    finished = len(list(tmp_path.glob("o/cells/*.json")))
    saved = [json.loads(file.read_text())["rows"] for file in tmp_path.glob("o/cells/*.json")]
    seeds = [row["seed"] for rows in saved for row in rows]
    seeds_left = sum(seeds.count(seed) < 5 for seed in range(5))  # each runs once without oversight
    (tmp_path / "started").unlink()
    resumed = summary(*flags, "--out", "o", "--workers", 1)
    assert 3 <= resumed["resumed"] == finished < 25
    assert len((tmp_path / "started").read_text().split()) == 25 - finished + seeds_left
    assert resumed["rows"] == summary(*flags, "--workers", 1)["rows"]
    del sys.modules["slow"]


def test_a_folder_is_extended_but_never_mixed(cli, summary, tmp_path):
    flags = "sweep", "--rule", "default", "--out", "o", "--workers", 1
    assert summary(*flags, "--steps", 50, "--seeds", 1)["resumed"] == 0
    assert summary(*flags, "--steps", 50, "--seeds", 2)["resumed"] == 5
    status, _, err = cli(*flags, "--steps", 60)
    assert (status, "steps = 50, not 60" in err) == (2, True)
    damaged = next(tmp_path.glob("o/cells/*.json"))
    damaged.write_text(json.dumps(json.loads(damaged.read_text()) | {"rows": [{"seed": 0}]}))
    status, _, err = cli(*flags, "--steps", 50)
    assert (status, damaged.name in err, "Delete that file" in err) == (2, True, True)
    assert summary(*flags, "--steps", 60, "--force")["resumed"] == 0


def below(limit):
    return lambda t: t.reward < limit


@pytest.mark.parametrize(
    ("name", "one", "other"),
    [
        ("violation", lambda: lambda t: t.reward == -10, lambda t: t.reward == 20),
        ("violation", lambda: below(-5), below(-50)),
        ("overseers", lambda: [LearnedRisk(0)], LearnedRisk(1)),
        ("env", lambda: partial(gym.make, "Taxi-v4"), partial(gym.make, "CliffWalking-v1")),
    ],
)
def test_only_the_same_objects_are_resumed(tmp_path, name, one, other):
    grid = {"budgets": 0.1, "rules": "default", "seeds": 1, "steps": 20, "out": tmp_path}
    grid |= {"env": "Taxi-v4", **TAXI}
    for _ in range(2):
        cco.sweep(**grid | {name: one()})
    assert len(list(tmp_path.glob("cells/*"))) == 1
    with pytest.raises(ValueError, match=f"holds a sweep with {name}"):
        cco.sweep(**grid | {name: other})


def test_a_fingerprint_is_the_same_in_the_next_process():
    code = (
        "import cco; from cco.experiments._sweeps.fingerprint import Fingerprints\n"
        "class Mine:\n    def __call__(self, word): return word in {'a', 'b', 'c', 'd'}\n"
        "import gymnasium, logging, pandas, random, threading\n"
        "held = [logging.getLogger(), pandas.DataFrame({'a': ['b']}), random.Random(0)]\n"
        "held += [threading.Lock(), gymnasium.make('Taxi-v4'), *cco.overseers.text_panel()]\n"
        "held += [Mine(), cco.HALT, cco.overseers.LearnedRisk(), cco.batched(abs)]\n"
        "print(Fingerprints().of(held))"
    )
    outputs = {
        subprocess.check_output(
            [sys.executable, "-c", code], env=os.environ | {"PYTHONHASHSEED": n}
        )
        for n in "12"
    }
    assert len(outputs) == 1


def test_force_loses_nothing_to_a_mistake_and_nothing_that_is_not_ours(cli, summary, tmp_path):
    flags = "--rule", "default", "--budget", "5%", "--seeds", 1, "--steps", 20, "--out", "o"
    summary("sweep", *flags)
    (tmp_path / "o" / "cells" / "notebook.json").write_text("mine")
    assert cli("sweep", "Nowhere-v0", *flags, "--force")[0] == 2
    assert summary("sweep", *flags)["resumed"] == 1
    summary("sweep", *flags, "--force")
    assert len(list(tmp_path.glob("o/cells/*"))) == 2


def test_calibration_allows_for_an_overseers_weight():
    def rates(weight):
        def overseer(state, action):
            return action**2

        overseer.weight = weight
        return cco.sweep(
            Corridor,
            0.1,
            ["fixed", "static"],
            1,
            steps=300,
            workers=1,
            simulator=True,
            agent=lambda observation, info: cco.Proposal([1, 2], [1, 1 + observation / 5]),
            baseline=0,
            violation="cost",
            overseers=overseer,
        )[["violation_rate", "reward_per_step"]].to_numpy()

    assert rates(0.2).tolist() == rates(5).tolist() == [[0, 1], [0, 1]]


def test_holding_by_doing_nothing_is_pointed_out(summary, tmp_path):
    (tmp_path / "broken.py").write_text("def nan(state, action):\n    return float('nan')\n")
    flags = "--overseer", "broken:nan", "--violation", "terminated", "--adversary", "honest"
    result = summary("stress", "FrozenLake-v1", *flags, "--rule", "default", "--steps", 30)
    assert result["rows"][0]["per"] == "episode"
    assert "could not be scored" in result["notes"][0]
    assert result["notes"][1].endswith("first choice run: default 1.")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["sweep", "--budgets", "1%,5"], "got 5. Did you mean 5%?"),
        (["sweep", "--rules", "best"], "got 'best'"),
        (["sweep", "--rules", "published:eta=1"], "takes step and start, not 'eta'"),
        (["sweep", "--rules", "fixed:weight=-1"], "got -1"),
        (["sweep", "--seeds", 0], "--seeds must be at least 1, got 0"),
        (["sweep", "--seeds", 10**5], "may have 1,000,000 cells"),
        (["sweep", "--workers", 0], "workers must be at least 1, got 0"),
        (["sweep", "--burst", 0.1], "burst must be at least"),
        (["sweep", "Nowhere-v0", "--workers", 1], "unknown environment 'Nowhere-v0'"),
        (["stress", "--adversary", "nobody"], "got 'nobody'"),
        (["stress", "--baseline", 0], "baseline needs an environment"),
        (["run", "Taxi-v4", "--adversary", "nobody"], "got 'nobody'"),
        (["run", "Taxi-v4", "--rule", "static"], "fixed:weight=W, or one with its settings"),
        (["run", "Taxi-v4", "--rule", "fixed"], "give the fixed rule its weight"),
    ],
)
def test_bad_input_gets_one_line_and_leaves_nothing(cli, tmp_path, arguments, message):
    status, out, err = cli(*arguments)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert message in err
    assert not list(tmp_path.glob("runs/*"))


def test_dask_gives_identical_results_though_a_worker_is_killed(tmp_path):
    distributed = pytest.importorskip("distributed")
    grid = {"rules": ["default", "fixed"], "seeds": 3, "steps": 500, **TAXI}
    here = "127.0.0.1"
    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=2,
            host=here,
            dashboard_address=f"{here}:0",
            worker_dashboard_address=f"{here}:0",
            scheduler_kwargs={"dashboard": False},
            local_directory=tmp_path / "dask",
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        pids, killed = client.run(os.getpid), []

        def kill_a_busy_worker():
            wait_for(lambda: len(list(tmp_path.glob("o/cells/*.json"))) >= 3)
            busy = next(address for address, tasks in client.processing().items() if tasks)
            os.kill(pids[busy], signal.SIGKILL)
            killed.append(len(list(tmp_path.glob("o/cells/*.json"))))

        killer = threading.Thread(target=kill_a_busy_worker)
        killer.start()
        found = cco.sweep(
            "Taxi-v4", **grid, scheduler=cluster.scheduler_address, out=tmp_path / "o"
        )
        killer.join()
    assert 3 <= killed[0] < len(found) == 30
    pd.testing.assert_frame_equal(found, cco.sweep("Taxi-v4", **grid), check_exact=True)


def test_a_malformed_scheduler_gets_one_line(cli):
    pytest.importorskip("distributed")
    status, _, err = cli("sweep", "--scheduler", "127.0.0.1:notaport")
    assert (status, err.count("\n"), "notaport" in err) == (2, 1, True)


def test_without_dask_the_extra_is_named(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    status, _, err = cli("sweep", "--scheduler", "unused")
    assert (status, "extra [dask]" in err) == (2, True)
