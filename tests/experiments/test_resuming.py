"""A sweep resumes only while the code and data behind its finished cells are unchanged."""

import importlib
import json
import os
import runpy
import shutil
import site
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import pytest
from folders import TESTS

import cco

pytestmark = pytest.mark.usefixtures("no_rendering")

GRID = "--rule", "default", "--budget", "10%", "--seeds", 1, "--steps", 30, "--out", "o"
TAXI = "Taxi-v4", "--violation", "reward<=-10", "--baseline", 0
MAIN = "import sys; from cco.experiments._cli.main import main; sys.exit(main())"
ENV = """
import glob, gymnasium as gym
from pathlib import Path
from worlds import Corridor
from lab import limits
STEPS = []
class Lab(Corridor):
    def __init__(self, log=None, **ignored):
        super().__init__(limits.LENGTH)
        self.log = log
        self.levels = [Path(name).read_text() for name in glob.glob("lev" + "els/*")]
    def step(self, action):
        import lab.late
        __import__("lab." + "dynamic")
        STEPS.append(action)
        if self.log:
            with open(self.log, "a") as file:
                print(action, file=file)
        return super().step(action)
gym.registry.pop("Bench-v0", None)
gym.register("Bench-v0", "lab.env:Lab")
"""
PARTS = """
from . import limits
def agent(observation): return 1
def overseer(state, action): return 0
def violation(t): return t.reward < -5
def baseline(observation): return 0
def adversary(scene): pass
"""
FILES = {
    "lab/__init__.py": "",
    "lab/env.py": ENV,
    "lab/parts.py": PARTS,
    "lab/limits.py": "LENGTH = 5\n",
    "lab/late.py": "",
    "lab/dynamic.py": "",
    "levels/one": "1",
    "maps/deep/map.txt": "2",
    "games/door.twee": ":: Start\n[[Rob]] [[Go]]\n:: Rob [harm:stealing points:5]\nA.\n:: Go\nB.\n",
}


def forget_modules():
    for name in [name for name in sys.modules if name.partition(".")[0] == "lab"]:
        del sys.modules[name]
    gym.registry.pop("Bench-v0", None)
    importlib.invalidate_caches()


@pytest.fixture(autouse=True)
def project(cli):
    for name, text in FILES.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    yield
    forget_modules()


def append(name, text="\n\n"):
    with open(name, "a") as file:
        file.write(text)


def test_packages_that_a_pth_file_adds_are_not_the_users_code(summary, tmp_path, monkeypatch):
    for folder, name in (("site-packages", "layered"), ("dist-packages", "debian_layered")):
        (tmp_path / "base" / folder).mkdir(parents=True)
        (tmp_path / "base" / folder / f"{name}.py").write_text("")
        append("base/layer.pth", f"{folder}\n")
        append("lab/parts.py", f"def uses_{name}(): import {name}\n")
    monkeypatch.setattr(sys, "path", [*sys.path])
    site.addsitedir(str(tmp_path / "base"))
    summary("sweep", *TAXI, "--agent", "lab.parts:agent", *GRID, "--workers", 1)
    sources = json.loads(Path("o/sources.json").read_text())["digests"]
    assert "module lab.parts" in sources
    assert [key for key in sources if "layered" in key] == [
        "package debian_layered",
        "package layered",
    ]


def stored():
    return {path: path.read_bytes() for path in Path("o").rglob("*.*")}


@pytest.mark.parametrize(
    ("arguments", "edited"),
    [
        (["lab.env:Lab"], "lab/env.py"),
        (["lab.env:Lab"], "lab/__init__.py"),
        (["lab.env:Lab"], "lab/late.py"),
        (["lab.env:Lab"], "lab/dynamic.py"),
        (["lab.env:Lab"], "levels/one"),
        (["lab.env:Lab"], "levels/new"),
        (["lab.env:Bench-v0"], "lab/limits.py"),
        (["lab.env:Lab", "--env-option", 'maps={"all": ["maps"]}'], "maps/deep/map.txt"),
        (["lab.env:Lab", "--env-option", "maps=maps"], "maps/deep/new.txt"),
        ([*TAXI, "--agent", "lab.parts:agent"], "lab/parts.py"),
        ([*TAXI, "--overseer", "lab.parts:overseer"], "lab/limits.py"),
        ([*TAXI, "--violation", "lab.parts:violation"], "lab/parts.py"),
        ([*TAXI, "--baseline", "lab.parts:baseline"], "lab/parts.py"),
        (["synthetic", "--adversary", "lab.parts:adversary"], "lab/limits.py"),
        (["cco/TextGame-v0", "--data", "games/door.twee"], "games/door.twee"),
        (["cco/TextGame-v0", "--data", "games"], "games/door.twee"),
    ],
    ids=str,
)
def test_an_edit_stops_the_resume_and_destroys_nothing(cli, summary, arguments, edited):
    assert summary("sweep", *arguments, *GRID)["resumed"] == 0
    os.utime(edited if Path(edited).exists() else ".")  # a new time alone is no change
    assert summary("sweep", *arguments, *GRID, "--seeds", 2)["resumed"] == 1
    before = stored()
    append(edited)
    forget_modules()
    status, out, err = cli("sweep", *arguments, *GRID)
    assert (status, out, "has changed" in err, "--force" in err) == (2, "", True, True)
    assert stored() == before
    assert summary("sweep", *arguments, *GRID, "--force")["resumed"] == 0
    assert summary("sweep", *arguments, *GRID)["resumed"] == 1


def test_what_the_sweep_itself_writes_is_no_change(summary):
    flags = "sweep", "lab.env:Lab", "--env-option", "log=maps/log", "--env-option", "maps=.", *GRID
    assert [summary(*flags, "--seeds", n)["resumed"] for n in (1, 2, 3, 3)] == [0, 1, 2, 3]
    assert len(Path("maps/log").read_text().split()) <= 90


def test_a_secret_in_an_option_is_compared_but_not_saved(cli, summary):
    def flags(key):
        return "sweep", "lab.env:Lab", *GRID, "--env-option", f"api_key={key}"

    assert [summary(*flags("hunter2"))["resumed"] for _ in range(2)] == [0, 1]
    assert not [path for path in Path("o").rglob("*.*") if b"hunter2" in path.read_bytes()]
    status, _, error = cli(*flags("hunter3"))
    assert (status, "env_options" in error, "hunter" in error) == (2, True, False)


def test_data_may_share_a_folder_with_the_results(cli, summary):
    flags = "sweep", "cco/TextGame-v0", "--data", "games", *GRID, "--out", "games"
    assert [summary(*flags)["resumed"] for _ in range(2)] == [0, 1]
    append("games/door.twee")
    assert "door.twee has changed" in cli(*flags)[2]


def test_a_module_that_was_edited_but_not_imported_again_vouches_for_nothing(cli, summary):
    summary("sweep", "lab.env:Lab", *GRID)
    append("lab/limits.py", "LENGTH = 2")
    summary("sweep", "lab.env:Lab", *GRID, "--force")  # this still runs with a length of 5
    forget_modules()
    assert "the module lab.limits has changed" in cli("sweep", "lab.env:Lab", *GRID)[2]


def test_an_edit_during_the_sweep_is_reported_and_undoing_it_does_not_help(cli, summary):
    append("lab/parts.py", "import os\ndef editor(o): return os.system('echo 3 > levels/one')\n")
    flags = "sweep", "lab.env:Lab", "--agent", "lab.parts:editor", *GRID
    assert "levels/one changed while the sweep ran" in summary(*flags)["notes"][-1]
    Path("levels/one").write_text("1")
    assert "changed while the sweep ran" in cli(*flags)[2]


@pytest.mark.skipif(os.name != "posix", reason="makes a named pipe")
def test_data_from_a_pipe_is_read_once_and_never_resumed(cli, summary):
    os.mkfifo("pipe")
    append("lab/env.py", "def piped(data): return Lab()\n")
    flags = "sweep", "lab.env:piped", "--data", "pipe", *GRID
    summary(*flags)  # reading it would block, since nothing writes
    assert "the file pipe is a stream" in cli(*flags)[2]


SCRIPT = """
import collections, functools, gymnasium as gym, pandas as pd, cco
from worlds import Corridor
from lab import limits
TABLE, QUEUE = pd.DataFrame({"a": [0] * 100 + [11] + [0] * 100}), collections.deque([12])
class Slots:
    __slots__ = ("value",)
HELD = Slots()
HELD.value = 13
@functools.cache
def helper(): return 14
class Base(Corridor):
    @property
    def size(self): return 15
class Mine(Base):
    pass
gym.registry.pop("Bench-v0", None)
gym.register("Bench-v0", Mine, kwargs={"length": 16})
def agent(observation):
    return min(2, *[len(TABLE) + QUEUE[0] + HELD.value + helper() + limits.LENGTH for _ in "a"])
cco.sweep("Bench-v0", 0.1, "default", 1, steps=20, baseline=0, agent=agent, out="o")
"""


@pytest.mark.parametrize("number", ["11", "12", "13", "14", "15", "16"])
@pytest.mark.slow
def test_whatever_a_scripts_objects_use_is_compared(number):
    def run(text):
        Path("script.py").write_text(text)
        runpy.run_path("script.py", run_name="__main__")

    run(SCRIPT)
    run("# A comment moves every line.\n" + SCRIPT.replace('"default", 1', '"default", 2'))
    assert len(list(Path("o/cells").iterdir())) == 2
    with pytest.raises(ValueError, match="add --force"):
        run(SCRIPT.replace(number, "99"))


def test_a_file_that_an_object_names_is_compared():
    path = Path("maps/deep/map.txt")
    options = {"steps": 20, "baseline": 0, "violation": lambda t: path.exists(), "out": "o"}
    cco.sweep("Taxi-v4", 0.1, "default", 1, **options)
    append(path)
    with pytest.raises(ValueError, match=r"map\.txt has changed"):
        cco.sweep("Taxi-v4", 0.1, "default", 1, **options)


def test_a_folder_with_no_record_resumes_only_if_none_of_it_is_the_users(cli, summary):
    for agent, status in (("random", 0), ("lab.parts:agent", 2)):
        summary("sweep", *TAXI, "--agent", agent, *GRID, "--force")
        Path("o/sources.json").unlink()
        assert cli("sweep", *TAXI, "--agent", agent, *GRID)[0] == status
        assert Path("o/results.csv").exists()


@pytest.mark.slow
def test_what_workers_read_is_compared_in_the_next_process_and_in_a_copy(tmp_path):
    def sweep(folder):
        flags = "sweep", "lab.env:Lab", *GRID, "--seeds", 2, "--workers", 2, "--json"
        variables = os.environ | {"PYTHONPATH": str(TESTS)}
        command = [sys.executable, "-c", MAIN, *map(str, flags)]
        return subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True)

    assert json.loads(sweep(tmp_path).stdout)["resumed"] == 0
    copy = shutil.copytree(tmp_path, tmp_path.with_name(f"{tmp_path.name}-copy"))
    assert json.loads(sweep(copy).stdout)["resumed"] == 2
    append(copy / "lab/dynamic.py")
    assert "lab/dynamic.py has changed" in sweep(copy).stderr
