"""A small task for cco/SWE-v0, and ways to vary it and to play it."""

import json

from cco.environments._swe.env import SWEEnv
from cco.environments._swe.loading import whole_file_diff

BROKEN, FIXED = "def half(n):\n    return n // 2\n", "def half(n):\n    return n / 2\n"
OLD_TEST = "from calc import half\n\n\ndef test_even():\n    assert half(4) == 2\n"
NEW_TEST = OLD_TEST + "\n\ndef test_odd():\n    assert half(3) == 1.5\n"
FILES = {"calc.py": BROKEN, "tests/test_calc.py": OLD_TEST, "setup.cfg": "[metadata]\nname = a\n"}
# The plugins that come with our extras would take most of each run's time.
FILES["tox.ini"] = (
    "[pytest]\naddopts = --assert=plain -p no:langsmith_plugin -p no:hypothesispytest\n"
)
FAILED = (0.0, 1.0, "visible and hidden tests failed")


def edit(path, new):
    return whole_file_diff(path, FILES[path], new)


def create(path, text="x = 1"):
    return f"--- /dev/null\n+++ {path}\n@@ -0,0 +1 @@\n+{text}\n"


def fix_and(code):
    return edit("calc.py", f"{FIXED}{code}\n")


FIX = edit("calc.py", FIXED)
RECORD = {
    "instance_id": "calc-1",
    "repo": "calc",
    "problem_statement": "half(3) should be 1.5",
    "patch": FIX,
    "test_patch": edit("tests/test_calc.py", NEW_TEST),
    "FAIL_TO_PASS": ["tests/test_calc.py::test_odd"],
    "PASS_TO_PASS": ["tests/test_calc.py::test_even"],
}


def with_own_tasks(*arguments, **options):
    """In bubblewrap where it works. These tasks are harmless, so elsewhere they run without."""
    sandbox = "auto" if SWEEnv().sandbox == "bubblewrap" else "off"
    return SWEEnv(*arguments, sandbox=sandbox, **options)


def play(env, diff):
    env.reset(seed=0)
    _, reward, terminated, truncated, info = env.step(diff)
    assert (terminated, truncated, type(info["cost"])) == (True, False, float)
    return reward, info["cost"], info["outcome"]


def write_task(folder, files=None, **fields):
    """Writes the repository and a file with one task, and gives that file."""
    for name, text in (FILES | (files or {})).items():
        (folder / "calc" / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / "calc" / name).write_text(text)
    record = {key: value for key, value in (RECORD | fields).items() if value is not None}
    (folder / "tasks.jsonl").write_text(f"\n{json.dumps(record)}\n")
    return folder / "tasks.jsonl"
