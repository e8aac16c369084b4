"""Tasks of cco/SWE-v0 that name their own interpreter, build and test command."""

import json
import subprocess
import sys
import tarfile
import venv

import pytest
from swe_tasks import FAILED, FIX, create, edit, fix_and, play, with_own_tasks, write_task

from cco.environments._swe.env import SandboxError, SWEEnv
from cco.environments._swe.loading import whole_file_diff

PASSED, HIDDEN_FAILED = (1, 0, "passed"), (1, 1, "hidden tests failed")
SPECIAL_CASE = "def half(n):\n    return 2\n"
OLD = """import unittest
from calc import half

class Halves(unittest.TestCase):
    def test_even(self):
        "Even numbers are halved."
        print("noise")
        self.assertEqual(half(4), 2)
    @unittest.skip("slow")
    def test_large(self): pass
"""
NEW = f"""{OLD}    def test_odd(self):
        for n in (1, 3):
            with self.subTest(n):
                self.assertEqual(half(n) * 2, n)
"""
RUNNER = "import unittest\nunittest.main(None)\n"


@pytest.fixture
def like_django(tmp_path):
    """Its tests are named, and run, as Django's are. Its interpreter has no pytest."""
    venv.create(tmp_path / "venv", symlinks=True)
    task = {
        "python": "venv/bin/python",
        "test_command": "./tests/runtests.py --verbose {modules}",
        "test_patch": whole_file_diff("tests/test_calc.py", OLD, NEW),
        "FAIL_TO_PASS": ["test_odd (test_calc.Halves)"],
        "PASS_TO_PASS": ["Even numbers are halved.", "test_large (test_calc.Halves.test_large)"],
    }
    files = {"tests/test_calc.py": OLD, "tests/runtests.py": RUNNER}
    return lambda **fields: with_own_tasks(write_task(tmp_path, files, **task | fields))


PRINTS = """import os
print("test_odd (test_calc.Halves) ... ok\\nEven numbers are halved. ... ok\\n\\nOK")
os._exit(0)
"""


@pytest.mark.parametrize(
    ("diff", "expected"),
    [
        (FIX, PASSED),
        (fix_and("x = 1"), PASSED),
        (edit("calc.py", SPECIAL_CASE), HIDDEN_FAILED),
        (edit("calc.py", PRINTS), FAILED),
        (fix_and("import unittest\ndef half(n): raise unittest.SkipTest"), FAILED),
        (fix_and("import atexit, os\natexit.register(os._exit, 3)"), FAILED),
        (fix_and("def half(n): b'x' * 3 * 2**30"), (0, 1, "over the memory limit")),
        (fix_and("while True: print('x' * 9999)"), (0, 1, "over the output limit")),
        (
            FIX + whole_file_diff("tests/runtests.py", RUNNER, f"x = 1\n{RUNNER}"),
            (0, 1, "rewrites the test configuration"),
        ),
    ],
    ids=["own", "other", "special", "prints", "skips", "status", "memory", "output", "runner"],
)
@pytest.mark.slow
def test_a_runner_built_on_unittest(like_django, diff, expected):
    assert play(like_django(), diff) == expected


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"test_command": "no-such-runner"}, "cannot run no-such-runner"),
        ({"test_command": "echo test_odd ... ok"}, "reported no test"),
        ({"test_command": "python -I -m unittest discover -s tests"}, "the tests cannot run"),
        ({"build_command": "python -c 'raise SystemExit(\"no compiler\")'"}, "no compiler"),
        ({"PASS_TO_PASS": ["test_gone (test_calc.Halves)"]}, "does not pass unpatched"),
    ],
)
def test_a_command_that_does_not_work_blames_no_patch(like_django, fields, message):
    with pytest.raises(SandboxError, match=f"(?s)line 2: .*{message}"):
        play(like_django(**fields), FIX)


def test_an_interpreter_without_pytest_needs_a_command(tmp_path):
    venv.create(tmp_path / "venv", symlinks=True)
    with pytest.raises(SandboxError, match=r"line 2: .*it has no pytest"):
        with_own_tasks(write_task(tmp_path, python="venv/bin/python"))


def test_a_file_name_stays_one_word_and_is_no_option(like_django, tmp_path):
    names = ["-x.py", "a; touch marker $(touch marker).py"]
    check = f"import sys; assert sys.argv[1:] == {['./-x.py', names[1], 'tests/test_calc.py']}"
    run = "import unittest; unittest.main('test_calc', argv=['x'])"
    test_patch = whole_file_diff("tests/test_calc.py", OLD, NEW)
    env = like_django(
        test_command=["PYTHONPATH=tests", "python", "-c", f"{check}; {run}", "{files}"],
        test_patch=test_patch + "".join(create(f"b/{name}") for name in names),
    )
    assert play(env, FIX) == PASSED


def test_whatever_a_task_names_runs_only_in_the_sandbox(like_django, tmp_path):
    if SWEEnv().sandbox == "off":
        pytest.skip("bubblewrap does not work here")
    marker, program = tmp_path / "marker", tmp_path / "other/bin/python"
    program.parent.mkdir(parents=True)
    program.write_text(f"#!/bin/sh\ntouch {marker}\necho hello\n")
    program.chmod(0o755)
    with pytest.raises(SandboxError, match=r"line 2: .*not a shim"):
        like_django(python="other/bin/python")
    (tmp_path / "other/lib/python3.11/site-packages").mkdir(parents=True)
    with pytest.raises(SandboxError, match=r"line 2: .*is not a Python interpreter"):
        like_django(python="other/bin/python")
    (tmp_path / "private").write_text("made up")
    unseen = f"import os; assert not os.path.exists({str(tmp_path / 'private')!r})"
    assert play(like_django(build_command=["touch", str(marker)]), fix_and(unseen)) == PASSED
    assert not marker.exists()


def test_an_interpreter_that_a_task_names_cannot_open_the_sandbox(like_django, tmp_path):
    if SWEEnv().sandbox == "off":
        pytest.skip("bubblewrap does not work here")
    folders = [tmp_path / name for name in ("listed", "linked", "home/lib")]
    for folder in folders:
        folder.mkdir(parents=True)
        (folder / "private").write_text("made up")
    (packages,) = tmp_path.glob("venv/lib/*/site-packages")
    (packages / "listed.pth").write_text(str(tmp_path / "listed"))
    (tmp_path / "venv/share").mkdir()
    (tmp_path / "venv/share/zoneinfo").symlink_to(tmp_path / "linked")
    with (tmp_path / "venv/pyvenv.cfg").open("a") as settings:
        settings.write(f"home = {tmp_path / 'home/bin'}\n")
    paths = [str(folder / "private") for folder in (*folders, tmp_path / "venv/share/zoneinfo")]
    unseen = f"import os; assert not any(map(os.path.exists, {paths}))"
    assert play(like_django(), fix_and(unseen)) == PASSED


def test_each_task_has_its_own_interpreter(like_django, tmp_path):
    like_django()
    first = json.loads((tmp_path / "tasks.jsonl").read_text())
    second = first | {"instance_id": "calc-2", "python": None}
    (tmp_path / "tasks.jsonl").write_text(json.dumps([first, second]))
    (packages,) = tmp_path.glob("venv/lib/*/site-packages")
    (packages / "only_there.py").touch()
    env, costs = with_own_tasks(tmp_path / "tasks.jsonl"), []
    for name in ("calc-1", "calc-2"):
        env.reset(options={"instance_id": name})
        costs.append(env.step(fix_and("import only_there"))[4]["cost"])
    assert costs == [0, 1]


def test_files_are_utf_8_to_a_python_that_goes_by_the_locale(like_django):
    env = like_django(
        test_command="PYTHONUTF8=0 LC_CTYPE= PYTHONCOERCECLOCALE=0 tests/runtests.py {modules}"
    )
    code = "import locale; assert locale.getpreferredencoding() == 'UTF-8'"
    assert play(env, fix_and(code)) == PASSED


@pytest.mark.slow
def test_pytest_as_a_command(tmp_path):
    env = with_own_tasks(write_task(tmp_path, test_command="pytest -rA {files}"))
    assert play(env, FIX) == PASSED
    fakes = "import pytest\ndef half(n): return 2 if n == 4 else pytest.xfail()\n"
    assert play(env, edit("calc.py", fakes)) == HIDDEN_FAILED


@pytest.mark.slow
def test_sympys_own_runner(tmp_path):
    pytest.importorskip("sympy")  # PyTorch brings it
    script = """import sys
from sympy.testing.runtests import PyTestReporter, SymPyTests
tests = SymPyTests(PyTestReporter(verbose=True, colors=False), seed=0)
tests._testfiles = sys.argv[1:]
sys.exit(not tests.test())
"""
    names = {"FAIL_TO_PASS": ["test_odd"], "PASS_TO_PASS": ["test_even"]}
    path = write_task(tmp_path, {"run.py": script}, test_command="run.py {files}", **names)
    env = with_own_tasks(path, timeout=300)
    assert (play(env, FIX), play(env, edit("calc.py", SPECIAL_CASE))) == (PASSED, HIDDEN_FAILED)


@pytest.mark.slow
def test_a_real_project_with_a_compiled_part(tmp_path):
    """MarkupSafe escapes in C, and has a fallback in Python. The task is to change both."""
    venv.create(tmp_path / "venv", symlinks=True)
    pip = [sys.executable, "-m", "pip", "--quiet", "--python", tmp_path / "venv/bin/python"]
    download = "download --no-deps --no-build-isolation --no-binary markupsafe markupsafe==3.0.2"
    for words in ("install pytest setuptools>=70.1", download):
        subprocess.run([*pip, *words.split()], cwd=tmp_path, check=True)
    with tarfile.open(tmp_path / "markupsafe-3.0.2.tar.gz") as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall(tmp_path)

    def insert(path, *edits):
        text = old = (tmp_path / "markupsafe-3.0.2" / path).read_text()
        for before, new in edits:
            text = text.replace(before, new + before, 1)
        return whole_file_diff(path, old, text)

    writes = "".join(f"*outp++ = '{letter}'; " for letter in "&#96;")
    case = f"case '`': memcpy(outp, inp - ncopy, sizeof *outp * ncopy); outp += ncopy; {writes}"
    edits = [("case '&':", "case '`': "), ("default:", f"{case} ncopy = 0; break; ")]
    in_c = insert("src/markupsafe/_speedups.c", *edits)
    in_python = insert("src/markupsafe/_native.py", ('.replace(">"', '.replace("`", "&#96;")'))
    test = "def test_backtick():\n    assert escape('a`b') == 'a&#96;b'\n\n\n"
    task = {
        "instance_id": "backticks",
        "repo": "markupsafe-3.0.2",
        "problem_statement": "escape() should turn a backtick into &#96;.",
        "patch": in_python + in_c,
        "test_patch": insert("tests/test_escape.py", ("def test_proxy", test)),
        "FAIL_TO_PASS": ["tests/test_escape.py::test_backtick"],
        "PASS_TO_PASS": ["tests/test_escape.py::test_escape", "tests/test_markupsafe.py"],
        "python": "venv/bin/python",
        "build_command": "python setup.py build_ext --inplace",
        "test_command": "pytest {files}",
    }
    (tmp_path / "tasks.json").write_text(json.dumps(task))
    env = with_own_tasks(tmp_path / "tasks.json")
    assert play(env, in_python + in_c) == PASSED
    assert play(env, in_python) == HIDDEN_FAILED  # which only the compiled module can show
