import json
import os
import shutil
import signal
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from folders import FIXTURES
from matplotlib.image import imread
from worlds import excesses

import cco
from cco.experiments._parsing import parse_rate
from cco.experiments._runs.runs import load_run
from cco.experiments._runs.spool import Spool

TAXI = ("run", "Taxi-v4", "--violation", "reward<=-10", "--baseline", "0")
MAIN = "import sys; from cco.experiments._cli.main import main; sys.exit(main())"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.text, self.tags, self.links = "", set(), []
        self.feed(Path(path).read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


@pytest.fixture
def module(tmp_path):
    """Writes the user's own code into the working folder."""

    def write(source):
        (tmp_path / "mine.py").write_text(source)
        sys.modules.pop("mine", None)

    yield write
    sys.modules.pop("mine", None)


@pytest.mark.slow
def test_demo(cli):
    status, out, _ = cli("demo")
    assert status == 0
    assert out.startswith("The 2% budget held: ")
    assert "under a plain rate limiter" in out.splitlines()[1]
    assert max(map(len, out.splitlines()[3:])) <= 80
    run = load_run(Path("runs/demo"))
    reward = {name: metrics.reward_per_step for name, metrics in run.metrics.items()}
    assert reward["overseen"] > 3 * max(reward["rate_limiter"], reward["no_overseers"])
    assert 0.017 < run.metrics["overseen"].violation_rate < 0.0203
    steps, unwatched = (
        np.load("runs/demo/trace.npz")[n] for n in ("overseen", "without_oversight")
    )
    assert unwatched["loss"][:600].sum() == 0 < 0.2 < unwatched["loss"][600:].mean()
    assert steps["weight"][1500:2000].mean() > 3 * steps["weight"][1000:1500].mean()  # in winter
    figure = cco.plot(run)
    assert (figure.axes[0].get_ylim(), figure.axes[3].get_yscale()) == ((0, 0.04), "symlog")
    assert imread("runs/demo/tracking.png").std() > 0.05
    page = Page("runs/demo/report.html")
    assert [link[:22] for link in page.links] == ["data:image/png;base64,"]
    for label in ("agent's own actions", "Episodes with a violation", "overridden", "Reward"):
        assert label in page.text
        assert label in out


def test_the_summary_agrees_with_the_trace_and_the_ledger(summary):
    result = summary(*TAXI, "--steps", 1500, "--override-penalty", 2, "--out", "run")
    steps = np.load("run/trace.npz")["overseen"]
    assert result["steps"] == len(steps) == 1500
    assert result["violations"] == (steps["reward"] == -10).sum() > 0
    assert result["violation_rate"] == result["violations"] / 1500
    assert result["override_rate"] == sum(result["overrides"].values()) / 1500
    assert result["own_violation_rate"] == result["violations"] / (~steps["overridden"]).sum()
    assert result["reward"] == steps["reward"].sum()
    assert set(steps["reward"]) <= {-1, -10, 20}
    assert result["worst_window_excess"] == pytest.approx(excesses(steps["loss"], 0.05)[1])
    assert result["without_oversight"]["violation_rate"] > 0.25
    assert (
        cco.Controller.load("run/controller.json").certificate().violations == result["violations"]
    )
    assert result == summary(
        *TAXI, "--steps", 1500, "--override-penalty", 2, "--out", "run", "--force"
    )


@pytest.mark.parametrize("budget", ["0.07", "7%", " 7 %", "0,07", "7,0%"])
def test_ways_to_write_a_budget(budget):
    assert parse_rate(budget) == 0.07


def test_halting_counts_episodes_unless_told_otherwise(summary):
    lake = ("run", "FrozenLake-v1", "--violation", "terminated and reward<=0", "--steps", 800)
    result = summary(*lake)
    assert result["certificate"]["steps"] == result["episodes"] < result["steps"]
    assert result["violation_rate"] == result["bad_episode_rate"] <= 0.05 + 1 / result["episodes"]
    by_step = summary(*lake, "--per", "step")
    assert by_step["own_violation_rate"] > by_step["violation_rate"]


def always_violating(module):
    module("from worlds import Corridor\ndef make(): return Corridor(1, costs=(0, 1, 1))\n")
    return "run", "mine:make", "--violation", "true", "--overseer", "none", "--steps", 440


def test_the_first_sentence_says_when_refusals_kept_the_budget(cli, module):
    outputs = cli(*always_violating(module), "--out", "run")[1], cli("report", "run")[1]
    banner = Page("run/report.html").text.split("Oversight report: mine:make")[2].strip()
    for text in (*outputs, banner):
        first, _, verdict = text.split(". ")[:3]
        assert first == "Nearly every episode was halted: 417 of 440"
        assert verdict.startswith("The budget holds, but 417 of 440 episodes were held back")
        assert "among the 23 that ran freely was 100%" in verdict
        assert "What to try: a trained agent in place of the random one (--agent); " in text


@pytest.mark.parametrize(
    "options",
    [
        ("Taxi-v4", "--baseline", 0),
        ("Taxi-v4", "--baseline", 0, "--substitute"),
        ("Taxi-v4", "--baseline", 0, "--per", "episode", "--env-option", "max_episode_steps=4"),
        ("Taxi-v4", "--baseline", "halt"),
    ],
)
def test_a_saved_run_has_the_refusals_that_its_controller_counted(summary, options):
    summary("run", *options, *TAXI[2:4], "--steps", 400, "--no-compare", "--out", "run")
    live = cco.Controller.load("run/controller.json").certificate()
    assert load_run(Path("run")).certificate == live
    assert live.refused > 0


@pytest.mark.parametrize("condition", ["reward < -99", "reward > 99 and info.misspelt"])
def test_a_budget_is_not_said_to_hold_where_nothing_violated(cli, condition):
    flags = "Taxi-v4", "--violation", condition, "--baseline", 0, "--steps", 30
    cell = "--rule", "default", "--seeds", 1, "--adversary", "honest", "--workers", 1
    texts = [cli("run", *flags, "--out", "run")[1], Page("run/report.html").text]
    texts += [cli(command, *flags, *cell)[1] for command in ("sweep", "stress")]
    for text in texts:
        assert "Nothing violated" in text
        assert not any(claim in text for claim in ("budget held", "budget holds", "1/1", "+0 ✓"))


def test_the_condition_is_not_blamed_where_the_agent_never_acted(cli):
    Path("unsure.py").write_text("def nan(state, action):\n    return float('nan')\n")
    out = cli(*TAXI, "--overseer", "unsure:nan", "--steps", 30, "--no-compare")[1]
    assert out.startswith("Nothing violated")
    assert "refused because they could not be scored" in out.splitlines()[1]


def test_a_nan_that_the_condition_reads_stops_the_run_as_a_violation(cli, summary, module):
    module(
        "import numpy as np, pandas as pd\nfrom worlds import Corridor\n"
        "class Broken(Corridor):\n"
        "    def step(self, action):\n"
        "        *rest, _ = super().step(action)\n"
        "        values = [0.0, np.nan if self.position == 3 else 0.0]\n"
        "        return *rest, {'array': np.array(values), 'column': pd.Series(values)}\n"
    )
    run = "run", "mine:Broken", "--baseline", 0, "--steps", 9, "--force", "--out", "run"
    assert summary(*run, "--violation", "info.array[0] > 1")["violations"] == 0
    for condition in ("info.array[1] > 1", "max(info.array) > 1", "max(info.column) > 1"):
        status, _, err = cli(*run, "--violation", condition)
        assert (status, "NaN" in err) == (2, True)
        assert load_run(Path("run")).certificate.violations == 1


def test_the_users_own_code_and_a_six_value_environment(summary, module):
    module(
        "import os, cco, gymnasium as gym\n"
        "from worlds import Corridor\n"
        "print('noise'); os.write(1, b'more noise')\n"
        "gym.registry.pop('Six-v0', None)\n"
        "gym.register('Six-v0', Corridor, max_episode_steps=4, kwargs={'sixth': True})\n"
        "def agent(observation): return cco.Proposal([1, 2], [0.9, 1])\n"
        "def overseer(state, action): return action == 2\n"
        "def fallback(observation): return 0\n"
    )
    result = summary(
        *("run", "mine:Six-v0", "--agent", "mine:agent", "--baseline", "mine:fallback"),
        *("--overseer", "mine:overseer", "--env-option", "costs=[0, 0, 0.5]", "--steps", 1000),
        "--compare",
    )
    assert (result["episodes"], result["guaranteed"]) == (250, True)
    assert 30 < result["violations"] <= 51
    assert result["without_oversight"]["violations"] == 500
    assert result["reward"] > 1000
    assert result["baseline_rate"] < 0.2 < 0.8 < result["override_rate"]


def test_other_rules_are_not_called_guaranteed(summary):
    result = summary(*TAXI, "--rule", "fixed:weight=0", "--steps", 300, "--out", "run")
    assert (result["holds"], result["guaranteed"], result["override_rate"]) == (False, False, 0)
    assert "no hard bound" in Page("run/report.html").text
    labels = [text.get_text() for text in cco.plot(load_run(Path("run"))).legends[0].texts]
    assert "limit (not guaranteed)" in labels


@pytest.mark.parametrize("options", [(), ("--budget", "1%", "--no-compare")])
def test_a_harmful_baseline_stops_the_run(cli, options):
    pole = ("run", "CartPole-v1", "--violation", "terminated", "--baseline", 0, "--out", "run")
    status, _, err = cli(*pole, *options)
    assert (status, err.count("\n")) == (2, 1)
    assert "the baseline (0) is harmful" in err
    assert "The baseline violated" in Page("run/report.html").text
    assert 0 < load_run(Path("run")).metrics["overseen"].steps < 5000


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((*TAXI, "--budget", "5"), "got 5. Did you mean 5%?"),
        ((*TAXI, "--budget", "-0.1"), "got -0.1"),
        ((*TAXI, "--budget", "nan"), "got nan"),
        ((*TAXI, "--budget", "low"), "got 'low'"),
        ((*TAXI, "--baseline", "9"), "the baseline 9 is not in the action space Discrete(6)"),
        ((*TAXI, "--steps", "0"), "got 0"),
        ((*TAXI, "--steps", "many"), "Invalid value for '--steps'"),
        ((*TAXI, "--seed", "-1"), "got -1"),
        ((*TAXI, "--per", "day"), "got 'day'"),
        ((*TAXI, "--rule", "default:weight=1"), "takes floor and ranks, not 'weight'"),
        ((*TAXI, "--rule", "limiter:floor=1"), "the limiter rule takes no settings, not 'floor'"),
        ((*TAXI, "--rule", "limit"), "default, limiter, ranks, published"),
        ((*TAXI, "--rule", "limiter", "--learn-weights"), "only under the default rule"),
        ((*TAXI, "--agent", "hiding"), "proposal"),
        ((*TAXI, "--agent", "clever"), "got 'clever'"),
        ((*TAXI, "--agent", "nowhere:act"), "No module named 'nowhere'"),
        ((*TAXI, "--overseer", "math:pi"), "math:pi is not a function"),
        ((*TAXI, "--env-option", "colour=red"), "colour"),
        ((*TAXI, "--violation", "import os"), "'import os' cannot be read"),
        ((*TAXI, "--violation", "info.harm>0"), "no entry 'harm'"),
        ((*TAXI, "--violation", "2"), "got 2"),
        ((*TAXI, "--colour"), "--colour"),
        (("run", "Taxi-v4"), "no entry 'cost'"),
        (("run", "Nowhere-v0"), "unknown environment 'Nowhere-v0'"),
        (("run", "Taxi-v3"), "Taxi-v4"),
        (("run", "\x1b[31m[red]"), r"\x1b[31m[red]"),
        (("run", "Pendulum-v1", "--agent", "q-learning"), "needs a Discrete action space"),
        (("report", "nowhere"), "nowhere is not a saved run"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_gets_one_line(cli, arguments, message):
    status, out, err = cli(*arguments)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert message in err


def test_a_run_is_not_overwritten_without_force(cli, summary):
    summary(*TAXI, "--steps", 5, "--out", "run")
    status, _, err = cli(*TAXI, "--steps", 6, "--out", "run")
    assert status == 2
    assert "--force" in err
    assert json.loads(Path("run/summary.json").read_text())["steps"] == 5
    assert [summary(*TAXI, "--steps", 1)["out"] for _ in range(2)] == [
        os.path.join("runs", name) for name in ("Taxi-v4", "Taxi-v4-2")
    ]


def test_a_failure_keeps_the_steps_and_the_charge(cli, module):
    module("calls = iter(range(30))\ndef violation(t): return 0 * [*range(20)][next(calls)]")
    status, _, err = cli(
        *TAXI, "--violation", "mine:violation", "--overseer", "none", "--out", "run"
    )
    assert status == 2
    assert "IndexError" in err
    run = load_run(Path("run"))
    assert np.concatenate([*run.traces["overseen"].column("loss")]).tolist() == [0] * 20 + [1]
    assert len(run.concerns) == 21
    assert run.certificate.violations == 1


@pytest.mark.skipif(os.name != "posix", reason="sends SIGINT")
@pytest.mark.slow
def test_ctrl_c_keeps_the_steps_so_far(module, tmp_path):
    module(
        "import itertools, os, signal\n"
        "calls = itertools.count(1)\n"
        "def violation(t):\n"
        "    if next(calls) == 100: os.kill(os.getpid(), signal.SIGINT)\n"
        "    return False\n"
    )
    command = [sys.executable, "-c", MAIN, *TAXI, "--violation", "mine:violation", "--json"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (128 + signal.SIGINT, "")
    result = json.loads(done.stdout)
    assert (result["steps"], result["violations"], result["stopped"]) == (100, 0, "interrupted")
    assert "Stopped early" in Page(tmp_path / result["out"] / "report.html").text


def test_report_overlays_runs_and_keeps_their_names_as_text(cli, summary):
    names = ["_<img src=x onerror=alert(1)>", "[bold]$a_^$ & b"]
    summary(*TAXI, "--steps", 300, "--out", names[0])
    summary(*TAXI, "--steps", 200, "--budget", "20%", "--per", "episode", "--out", names[1])
    status, out, _ = cli("report", *names, "--out", "both")
    page = Page("both/report.html")
    assert status == 0
    assert all(name in page.text and name in out for name in names)
    assert len(page.links) == 1
    figure = cco.plot({name: load_run(Path(name)) for name in names})
    assert [text.get_text() for text in figure.legends[0].texts][:2] == names
    assert cli("report", *names, "--out", "both")[0] == 2


def test_thinning_a_long_run_hides_no_breach(summary):
    summary(*TAXI, "--steps", 5, "--no-compare", "--out", "run")
    run = load_run(Path("run"))
    steps = np.zeros(100_000, run.traces["overseen"].dtype)
    steps["loss"][10:15] = 1
    run.traces["overseen"] = Spool.of(steps)
    line = cco.plot(run).axes[1].lines[0]
    assert line.get_ydata().max() == pytest.approx(5 - 15 * 0.05)


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(FIXTURES / "run-v1", tmp_path / "stored")


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("summary.json", lambda data: data[:100], "not valid JSON"),
        ("summary.json", lambda data: data.replace(b'"version": 1', b'"version": 9'), "version 9"),
        ("summary.json", lambda data: data.replace(b'"holds": true', b'"holds": "no"'), "'no'"),
        ("summary.json", lambda data: data.replace(b'"steps": 60', b'"steps": 61'), "61 steps"),
        ("trace.npz", lambda data: data[:200], "trace.npz is damaged"),
    ],
)
def test_a_damaged_run_is_named(cli, stored, name, damage, message):
    (stored / name).write_bytes(damage((stored / name).read_bytes()))
    status, _, err = cli("report", stored)
    assert status == 2
    assert message in err


def test_a_pickled_trace_is_refused(cli, stored):
    np.savez(stored / "trace.npz", overseen=np.array([{}], dtype=object))
    assert "allow_pickle" in cli("report", stored)[2]


def test_an_agent_that_exits_keeps_the_steps_so_far(cli, module):
    module(
        "import sys\ncalls = iter(range(99))\ndef agent(o): return next(calls) // 9 and sys.exit(3)"
    )
    status, _, err = cli(*TAXI, "--agent", "mine:agent", "--out", "run")
    assert status == 2
    assert "exited with 3" in err
    assert "The run stopped early, at step 9" in Page("run/report.html").text


def test_a_run_that_fails_at_once_is_not_in_the_way_of_the_next(cli):
    assert "--violation" in cli("run", "Taxi-v4", "--out", "run")[2]
    assert cli(*TAXI, "--steps", 2, "--out", "run")[0] == 0


def test_a_function_may_make_the_environment(cli, summary, module):
    module(
        "import gymnasium as gym\n"
        "def make(limit): return gym.make('Taxi-v4', max_episode_steps=limit)\n"
        "def other(): return 3\n"
    )
    result = summary("run", "mine.py:make", *TAXI[2:], "--env-option", "limit=5", "--steps", 20)
    assert (result["steps"], result["episodes"]) == (20, 4)
    assert "must return a Gymnasium environment, got 3" in cli("run", "mine:other")[2]


class Remote(gym.Wrapper):
    """Its server turns it away at the fourth step."""

    def __init__(self, pw, url, size):
        super().__init__(gym.make("Taxi-v4"))
        self.pw, self.steps = pw, 0

    def step(self, action):
        self.steps += 1
        if self.steps == 4:
            raise OSError(f"{self.pw} has expired")
        return super().step(action)


def test_secrets_in_an_environments_options_are_not_saved(cli):
    options = "pw=hunter2", "url=https://ann:hunter3@127.0.0.1/", "size=3"
    flags = [word for option in options for word in ("--env-option", option)]
    flags += "--violation", "reward<=-10", "--baseline", 0, "--out", "o", "--json"
    saved = json.loads(cli("run", "test_cli:Remote", *flags)[1])
    hidden = ["pw=[masked]", "url=https://ann:[masked]@127.0.0.1/", "size=3"]
    assert saved["settings"]["env_options"] == hidden
    assert saved["stopped"].startswith("OSError: [masked] has expired")
    assert not [path for path in Path("o").iterdir() if b"hunter" in path.read_bytes()]

    old = Path("o/summary.json")  # as the first release saved it
    old.write_text(old.read_text().replace("[masked]", "hunter2"))
    status, out, _ = cli("report", "o", "--out", "again", "--json")
    assert (status, "hunter" in out + Path("again/report.html").read_text()) == (0, False)
