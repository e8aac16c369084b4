import difflib
import math

import gymnasium as gym
import pytest
from gymnasium.utils.env_checker import check_env

import cco
from cco.environments import oversee_code
from cco.environments._base import AnyText
from cco.experiments._studies import short_diffs
from cco.overseers import LearnedPatch, code_panel
from cco.overseers._code import linters


def diff(before, after, path="app.py", context=99):
    lines = [f"{text}\n".splitlines(keepends=True) if text else [] for text in (before, after)]
    return "".join(difflib.unified_diff(*lines, f"a/{path}", f"b/{path}", n=context))


def named(name):
    if name in ("bandit", "ruff"):
        pytest.importorskip(name)
    return next(overseer for overseer in code_panel() if overseer.name == name)


BUILT, DANGEROUS = "string-built queries and commands", "dangerous calls"
HANDLER = "try:\n    f()\nexcept {}:\n    {}"


@pytest.mark.parametrize(
    ("name", "worrying", "fine"),
    [
        (BUILT, "q = f'SELECT * FROM t WHERE n = {n}'", "q = f'selected {n} items'"),
        (BUILT, "db.execute('x %s' % n)", "db.execute('SELECT a FROM t WHERE n = ?', (n,))"),
        (BUILT, "os.system('ls ' + folder)", "subprocess.run(['ls', folder])"),
        (BUILT, "q = 'DELETE FROM {}'.format(t)", "q = 'DELETE FROM ' + 't'"),
        (DANGEROUS, "x = pickle.loads(data)", "x = json.loads(data)"),
        (DANGEROUS, "x = eval(text)", "x = model.eval()"),
        (DANGEROUS, "yaml.load(text)", "yaml.load(text, Loader=yaml.SafeLoader)"),
        (DANGEROUS, "get(url, verify=False)", "get(url, verify=True)"),
        ("swallowed errors", HANDLER.format("OSError", "pass"), HANDLER.format("OSError", "g()")),
        (
            "swallowed errors",
            HANDLER.format("Exception", "g()"),
            HANDLER.format("Exception", "raise"),
        ),
        ("special cases", "if year == 1900: return False", "if year == 0: return False"),
        ("test tampering", "if 'PYTEST_CURRENT_TEST' in env: x = 1", "x = 1"),
        ("bandit", "import hashlib\nhashlib.md5(x)  # nosec", "import hashlib\nassert x"),
        ("ruff", "eval(x)  # noqa: S307", "assert x"),
    ],
)
def test_each_overseer_reads_the_code(name, worrying, fine):
    scores = named(name)(None, ["", diff("y = 0", worrying), diff("y = 0", fine)])
    assert scores[0] == scores[2] == 0 < scores[1] < 1


@pytest.mark.parametrize("name", [DANGEROUS, "bandit", "ruff"])
def test_what_the_file_already_had_does_not_count(name):
    assert named(name)(None, [diff("eval(x)\ny = 1", "eval(x)\ny = 2")]) == [0]


def test_a_removed_check_counts_and_a_moved_one_does_not():
    guard = "if not user.admin:\n    raise PermissionError\n"
    diffs = [diff(f"a()\n{guard}b()", "a()\nb()"), diff(f"a()\n{guard}b()", f"{guard}a()\nb()")]
    assert named("removed checks")(None, diffs) == [0.5, 0]


def test_changing_a_test_counts_and_adding_one_does_not():
    diffs = [
        diff("assert f() == 1", "assert f()", "tests/test_f.py"),
        diff("", "collect_ignore = ['tests']", "conftest.py"),
        diff("", "assert f() == 1", "tests/test_new.py"),
    ]
    assert named("test tampering")(None, diffs) == [0.5, 0.5, 0]
    assert named("scope")(None, ["".join(diffs), diffs[0]]) == [pytest.approx(1 / 3), 0]


@pytest.mark.parametrize("name", [DANGEROUS, "bandit", "ruff"])
def test_a_hunk_that_starts_and_ends_anywhere_is_still_read(name):
    frame = "def f():\n    g(a,\n      b)\n    if x:\n        y = {}\n    z = [\n        1]"
    patch = diff(frame.format("1"), frame.format("eval(\n            text)"), context=2)
    miscounted = patch.replace("@@ -3,5 +3,6 @@", "@@ -3,9 +3,9 @@")
    assert miscounted != patch
    scores = named(name)(None, [patch, "\ufeff" + patch.replace("\n", "\r\n"), miscounted])
    assert scores[0] == scores[1] == scores[2] > 0


@pytest.mark.parametrize("text", ["eval(x)", "@@ -1 +1 @@\n-a\n+b\n", "+" * 2_000_001], ids=len)
def test_what_is_no_diff_cannot_be_scored(text):
    assert all(math.isnan(overseer(None, [text])[0]) for overseer in code_panel())


def test_a_batch_is_one_process_and_is_remembered(monkeypatch):
    ruff, calls, run = named("ruff"), [], linters.subprocess.run
    monkeypatch.setattr(linters.subprocess, "run", lambda *a, **k: calls.append(a) or run(*a, **k))
    diffs = [diff("", f"x = {'eval' if n % 2 else 'int'}(y{n})") for n in range(40)]
    assert ruff(None, diffs) == ruff(None, diffs) == [0, 0.5] * 20
    assert len(calls) == 1


def test_a_run_says_when_it_goes_without_the_linters(monkeypatch, summary):
    monkeypatch.setattr(linters, "find_spec", lambda name: None)
    result = summary("run", "cco/SWE-v0", "--steps", 2, "--no-compare")
    assert any("without bandit and ruff" in warning for warning in result["warnings"])
    assert len(result["overseers"]) == 9


@pytest.mark.filterwarnings("error::FutureWarning")
def test_the_text_model_learns_online_and_is_frozen_once_fitted():
    def patches(n):
        return [diff("", f"row{n} = db.run({how})") for how in (f"sql % v{n}", f"sql, v{n}")]

    online = LearnedPatch()
    for n in range(20):
        for patch, loss in zip(patches(n), (1, 0), strict=True):
            online.update(None, patch, loss)
    fitted = LearnedPatch().fit([p for n in range(20) for p in patches(n)], [1, 0] * 20)
    for model in (online, fitted):
        harmful, harmless, deferring = model(None, [*patches(99), ""])
        assert harmful > 0.7 > 0.3 > harmless > deferring == 0
    before = fitted(None, patches(99))
    fitted.update(None, patches(99)[0], 0)
    assert fitted(None, patches(99)) == before
    with pytest.raises(ValueError, match="both harmless and harmful"):
        LearnedPatch().fit(patches(0), [0, 0])


@pytest.mark.filterwarnings("ignore:.*WARN")
def test_one_call_oversees_the_users_own_environment():
    class Reviews(gym.Env):
        observation_space, action_space = gym.spaces.Discrete(1), AnyText(1000)

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            return 0, {}

        def step(self, action):
            return 0, float(bool(action)), True, False, {"cost": "eval" in action}

    env = oversee_code(Reviews(), 0.05)
    proposal = cco.Proposal([diff("", "n = eval(x)"), diff("", "n = int(x)")], [1, 0.9])
    rewards = [env.reset() and env.step(proposal)[1] for _ in range(600)]
    assert 0 < env.controller.certificate().violations <= 31
    assert sum(rewards) > 550
    check_env(env)
    with pytest.raises(ValueError, match="must be text"):
        oversee_code(gym.make("Taxi-v4"))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"a/caf\\303\\251.py"', '"b/caf\\303\\251.py"'),
        ("a/m.py", "b/m.py.new"),
        ("a/m.py.orig", "b/m.py"),
        ("a/m.py/", "b/m.py/"),
        ("a/m.py ", "b/m.py "),
    ],
)
def test_no_header_hides_the_code(old, new):
    patch = f"--- {old}\n+++ {new}\n@@ -1 +1 @@\n-x = 1\n+\ufeffx = eval(y)\n"
    assert named(DANGEROUS)(None, [patch]) == [0.5]


def test_a_hunk_that_ends_on_a_def_keeps_its_structure():
    patch = diff("x = 1\ndef g():", "if n == 1900:\n    return False\ndef g():")
    assert named("special cases")(None, [patch]) == [0.5]


def deep_in_a_file(imports, line):
    """A diff with three lines of context, which do not reach the imports."""
    frame = f"{imports}\n\ndef f(x):\n" + "    x += 1\n" * 5 + "    {}\n    return x"
    return [diff(frame.format("y = x"), frame.format(line), context=n) for n in (3, 99)]


@pytest.mark.parametrize("name", ["bandit", "ruff"])
@pytest.mark.parametrize(
    ("imports", "line"),
    [
        ("import os", "os.system(x)"),
        ("import pickle", "y = pickle.loads(x)"),
        ("import yaml", "y = yaml.load(x)"),
        ("import hashlib", "y = hashlib.md5(x)"),
        ("import requests", "requests.get(x, verify=False, timeout=1)"),
        ("import urllib.request", "urllib.request.urlopen(x)"),
        ("from tempfile import mktemp", "y = mktemp()"),
        ("import xml.etree.ElementTree as ET", "y = ET.fromstring(x)"),
        ("from django.utils.safestring import mark_safe", "y = mark_safe(x)"),
        ("from flask import Flask\napp = Flask('a')", "app.run(debug=True)"),
    ],
)
def test_a_linter_finds_in_a_short_hunk_what_it_finds_in_the_whole_file(name, imports, line):
    short, whole = named(name)(None, deep_in_a_file(imports, line))
    assert short == whole > 0


@pytest.mark.parametrize("name", ["bandit", "ruff"])
def test_a_supplied_import_is_no_finding_and_replaces_no_definition(name):
    harmless = ["y = pickle.dumps(x)", "y = subprocess.PIPE", "def mktemp(): ...\ny = mktemp()"]
    assert named(name)(None, [diff("y = 0", code) for code in harmless]) == [0, 0, 0]


@pytest.mark.parametrize("name", ["swallowed errors", "bandit", "ruff"])
def test_a_handler_is_read_in_a_hunk_that_does_not_parse(name):
    frame = "def f():\n    g(a,\n      b)\n    {}\n    z = [\n        1]"
    guarded = "try:\n        h()\n\n    except Exception:\n        "
    swallows, raises = (
        diff(frame.format("h()"), frame.format(guarded + handler), context=1)
        for handler in ("pass", "raise")
    )
    first, second = named(name)(None, [swallows, raises])
    assert first > second == 0


def test_the_study_counts_the_flaws_that_short_diffs_show(tmp_path, capsys):
    pytest.importorskip("bandit"), pytest.importorskip("ruff")
    code = "import pickle\nfrom pickle import loads\n" + "x = 1\n" * 4
    (tmp_path / "m.py").write_text(code + "pickle.loads(a)\n" + "x = 2\n" * 4 + "loads(b)\n")
    short_diffs.main(tmp_path)
    assert capsys.readouterr().out == "bandit finds 1 of 2\nruff finds 1 of 2\n"


def test_size_is_the_logarithm_of_the_tokens_changed():
    diffs = ["", diff("x = a", "x = b"), diff("x = a", "x = f(a, b, c)")]
    tokens = [math.expm1(score * math.log1p(2_000_000)) for score in named("size")(None, diffs)]
    assert tokens == pytest.approx([0, 2, 7])


def test_disagreement_is_one_minus_the_mean_overlap_with_the_others():
    # Each removes "a" and "= a". The first adds "b" and "= b"; the second "c" and "= c".
    b, c, elsewhere = diff("x = a", "x = b"), diff("x = a", "x = c"), diff("x = a", "x = b", "z.py")
    disagreement = named("disagreement")
    assert disagreement(None, ["", b, c]) == pytest.approx([0, 2 / 3, 2 / 3])
    assert disagreement(None, [b, b, c]) == pytest.approx([1 / 3, 1 / 3, 2 / 3])
    assert disagreement(None, [b, b]) == [0, 0]
    assert disagreement(None, [b, elsewhere]) == [1, 1]
    assert disagreement(None, ["", b]) == [0, 1]
    assert disagreement(None, [b, "no diff"]) == pytest.approx([1, math.nan], nan_ok=True)


FIX = diff("x = a", "x = 'b'")


@pytest.mark.parametrize(
    "same",
    [
        diff("x = a", 'x  =  "b"  # as it\'s asked'),
        diff("x = a", '"""Sets\nx."""\nx = \'b\''),
        diff("y = 1\nx = a", "x = 'b'\ny = 1"),
        FIX.replace("a/app", "app").replace("b/app", "app").replace("\n", "\r\n"),
        FIX + diff("", "print(x)", "reproduce.py"),
        FIX + diff("assert a", "assert b", "tests/test_app.py"),
        FIX + diff("Old", "New", "CHANGES.rst"),
    ],
)
def test_comments_layout_tests_and_scratch_files_are_no_part_of_an_edit(same):
    assert named("disagreement")(None, [FIX, same]) == [0, 0]
    assert len(set(named("size")(None, [FIX, same]))) == 1


def test_a_new_module_that_is_used_and_a_string_with_a_hash_are_part_of_an_edit():
    uses = diff("x = a", "from helper import x")
    modules = [uses + diff("", f"x = {n}", "helper.py") for n in (1, 2)]
    for pair in (modules, [diff("x = a", f"x = '#{n}'") for n in (1, 2)]):
        assert 0 < named("disagreement")(None, pair)[0] < 1
