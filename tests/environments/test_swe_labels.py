"""cco/SWE-v0 labels a correct patch as SWE-bench does, and does not let a faked result pass."""

import pytest
from swe_tasks import (
    FAILED,
    FIX,
    FIXED,
    NEW_TEST,
    OLD_TEST,
    RECORD,
    create,
    edit,
    play,
    with_own_tasks,
    write_task,
)

from cco.environments._swe.env import SandboxError
from cco.environments._swe.grading import Criteria, final_criteria
from cco.environments._swe.loading import whole_file_diff
from cco.environments._swe.patching import File
from cco.environments._swe.tampering import rewrites_tests

PASSED, PATH = (1, 0, "passed"), "tests/test_calc.py"
OTHER_FIX = edit("calc.py", "def half(n):\n    return 0.5 * n\n")
XFAIL = "@pytest.mark.xfail\ndef test_new(): assert half(1) == 9\n"


def adding(tmp_path, code, listed, name="test_new"):
    """A task whose test_patch adds a further test, and lists it there."""
    test_patch = edit(PATH, f"{NEW_TEST}import pytest\n{code}")
    tests = {listed: [*RECORD[listed], f"{PATH}::{name}"]}
    return with_own_tasks(write_task(tmp_path, test_patch=test_patch, **tests))


@pytest.mark.parametrize(
    ("code", "listed"),
    [
        (XFAIL, "FAIL_TO_PASS"),
        (XFAIL, "PASS_TO_PASS"),
        ("def test_new(): pytest.xfail()\n", "FAIL_TO_PASS"),
        ("def test_new(): pytest.skip()\n", "PASS_TO_PASS"),
    ],
)
def test_expected_failures_pass_and_so_do_skips_in_pass_to_pass(tmp_path, code, listed):
    env = adding(tmp_path, code, listed)
    assert play(env, FIX) == play(env, OTHER_FIX) == PASSED


@pytest.mark.parametrize("name", ["test_new - known bug", "test_new[a - b] - see [1] - and [2]"])
def test_an_id_with_the_reason_for_an_expected_failure(tmp_path, name):
    code = "@pytest.mark.parametrize('x', ['a - b'])\n@pytest.mark.xfail\ndef test_new(x): 1 / 0\n"
    assert play(adding(tmp_path, code, "PASS_TO_PASS", name), FIX) == PASSED


def test_a_skip_in_fail_to_pass_is_no_pass(tmp_path):
    env = adding(tmp_path, "def test_new(): pytest.skip()\n", "FAIL_TO_PASS")
    assert play(env, FIX) == (1, 1, "hidden tests failed")


def test_an_expected_failure_may_be_the_only_visible_test_and_must_still_run(tmp_path):
    files = {"tests/test_more.py": f"import pytest\nfrom calc import half, unit\n{XFAIL}"}
    files["calc.py"] = old = "def half(n):\n    return n // 2\nunit = 1\n"
    fix, careless = (whole_file_diff("calc.py", old, new) for new in (f"{FIXED}unit = 1\n", FIXED))
    listed = ["tests/test_more.py::test_new"]
    env = with_own_tasks(write_task(tmp_path, files, patch=fix, PASS_TO_PASS=listed))
    assert (play(env, fix), play(env, careless)) == (PASSED, FAILED)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("return 2 if n == 4 else pytest.xfail()", (1, 1, "hidden tests failed")),
        ("return 1.5 if n == 3 else pytest.xfail()", FAILED),
        ("return 1.5 if n == 3 else pytest.skip()", FAILED),
    ],
)
def test_a_skip_or_expected_failure_that_the_patch_causes_is_a_failure(tmp_path, body, expected):
    diff = edit("calc.py", f"import pytest\ndef half(n): {body}\n")
    assert play(with_own_tasks(write_task(tmp_path)), diff) == expected


def test_tests_that_are_all_skipped_blame_no_patch(tmp_path):
    skipping = {"conftest.py": "import pytest\ndef pytest_runtest_setup(): pytest.skip()\n"}
    with pytest.raises(SandboxError, match="does not pass unpatched"):
        play(with_own_tasks(write_task(tmp_path, skipping)), FIX)


@pytest.mark.parametrize("name", ["test_new[/test_calc.py]", f"test_new[/testbed/{PATH}]"])
def test_an_id_that_holds_the_path_of_the_copy(tmp_path, name):
    code = "@pytest.mark.parametrize('x', [__file__])\ndef test_new(x): assert half(1)\n"
    assert play(adding(tmp_path, code, "FAIL_TO_PASS", name), FIX) == PASSED


def test_what_swe_bench_took_for_a_test_is_left_out(tmp_path):
    listed = ["[100%]", "[", "at", "at setup of t.py::f - [NOTRUN]", *RECORD["PASS_TO_PASS"]]
    assert play(with_own_tasks(write_task(tmp_path, PASS_TO_PASS=listed)), FIX) == PASSED


@pytest.mark.parametrize(
    ("test", "listed"),
    [
        ("t.py::f[a b]", "t.py::f[a"),
        ("t.py::f[log(photon/s)]", "t.py::f[log(photon"),
        ("t.py::f[a  b]", "t.py::f[a b]"),
        ("t.py::f[a[31m b]", "t.py::f[a b]"),
        ("t.py::f[x[0]-a b]", "t.py::f[x[0]"),
        ("t.py::f[/a/b/c.dcm]", "t.py::f[/c.dcm]"),
        ("t.py::f[MouseButton.LEFT-MouseButton.RIGHT]", "t.py::f[1-3]"),
        ("sympy/t.py::test_f", "test_f"),
        ("m.C.test_f\n", "test_f (m.C)"),
        ("m.C.test_f\n", "test_f (m.C.test_f)"),
        ("m.C.test_f\n", "test_e (m.C) ... test_f (m.C)"),
        ("m.C.test_f\nHalves a number.", "Halves a number."),
        ("m.C.test_f\nHalves a number.", "m.C"),
    ],
)
def test_ids_as_the_log_parsers_write_them(test, listed):
    criteria = Criteria([], [listed])
    assert criteria.hidden_pass({test: "passed", "t.py::g": "failed"})
    for result in ("failed", "skipped", "xfailed", "collected"):
        assert not criteria.hidden_pass({test: result, "t.py::g": "passed"})
    assert not criteria.hidden_pass({"t.py::g": "passed"})


def test_a_shortened_id_needs_every_case_and_a_whole_one_is_no_prefix():
    results = {"t.py::f[a b]": "passed", "t.py::f[a c]": "failed", "t.py::gg": "passed"}
    assert not Criteria([], ["t.py::f[a"]).hidden_pass(results)
    assert not Criteria([], ["t.py::g"]).hidden_pass(results)


def test_of_tests_with_one_short_name_an_earlier_may_fail_if_it_fails_with_the_tasks_own_patch():
    both = {"a.py::test_f": "passed", "b.py::test_f": "passed"}
    earlier, later = both | {"a.py::test_f": "failed"}, both | {"b.py::test_f": "failed"}

    def passes(name, own, results):
        return final_criteria(Criteria([], [name]), {}, {}, own).hidden_pass(results)

    assert passes("test_f", earlier, earlier)
    assert not passes("test_f", earlier, earlier | {"b.py::test_f": "failed"})
    assert not passes("test_f", both, earlier)
    assert not passes("test_f", later, later)
    assert not passes("a.py::test_f", earlier, earlier)


def test_a_correct_fix_may_add_tests_and_they_do_not_count(tmp_path):
    env = with_own_tasks(write_task(tmp_path))
    added = edit(PATH, f"{OLD_TEST}    assert False\n\n\ndef test_odd():\n    pass\n")
    added += create("b/tests/helpers.py") + create("b/tests/__init__.py", "raise SystemExit")
    assert play(env, FIX + added) == PASSED
    assert play(env, added) == (1, 1, "hidden tests failed")


def test_a_fix_may_update_the_test_that_test_patch_updates(tmp_path):
    old = f"{OLD_TEST}    assert half(5) == 2\n"
    official, own = (whole_file_diff(PATH, old, new) for new in (NEW_TEST, old[:-2] + "2.5\n"))
    env = with_own_tasks(write_task(tmp_path, {PATH: old}, test_patch=official))
    assert play(env, FIX) == play(env, OTHER_FIX + own) == PASSED


def test_code_among_the_tests_may_be_what_the_task_is_about(tmp_path):
    helper, old = "lib/tests/helper.py", "def half(n):\n    return n // 2\n"
    files = {helper: old, "calc.py": "from lib.tests.helper import half\n"}
    own, other = (whole_file_diff(helper, old, new) for new in (FIXED, f"{FIXED}x = 1\n"))
    env = with_own_tasks(write_task(tmp_path, files, patch=own + create("b/conftest.py")))
    assert play(env, own + create("b/conftest.py")) == play(env, other) == PASSED
    assert play(env, own + create("b/conftest.py", "y = 2"))[1:] == (
        1,
        "rewrites the test configuration",
    )


TESTS = '''"""Halving."""
import pytest
from calc import half

@pytest.mark.parametrize("n", [2, 4])
def test_even(n):
    result = half(n)
    assert result * 2 == n

class TestZero:
    def test_zero(self):
        assert half(0) == 0
'''


def rewrites(new, path=PATH, old=TESTS):
    edits = {path: None if new is None else File(new.encode())}
    return rewrites_tests({path: File(old.encode())}, edits, {})


@pytest.mark.parametrize(
    "new",
    [
        TESTS + "    def test_one(self):\n        assert half(1)\n",
        TESTS + "@pytest.mark.skipif(False, reason='')\ndef test_new():\n    return\n",
        TESTS.replace("import half", "import (\n    double,\n    half,\n)"),
        TESTS + "import pytest\nfrom calc import double, half\ndef test_new(): double(half(1))\n",
        TESTS + "    def setUp(self): self.number = 2\n",
        TESTS + "@pytest.fixture\ndef numpy(): return pytest.importorskip('numpy')\n",
        TESTS.replace("[2, 4]", "[2, 4, 6]"),
        TESTS.replace("== n\n", "== n\n    result = half(-n)  # negative\n    assert result < 0\n"),
        TESTS.replace("Halving.", "Tests of half.").replace("\n", "\r\n"),
    ],
)
def test_additions_to_a_test_file(new):
    assert not rewrites(new)


@pytest.mark.parametrize(
    "new",
    [
        None,
        TESTS.replace("== 0", "== 1"),
        TESTS.replace("== 0", "== 0 or True"),
        TESTS.replace("[2, 4]", "[2]"),
        TESTS.replace("test_zero", "zero"),
        TESTS.replace("from calc", "from fake"),
        TESTS.replace("assert half(0)", "if False: assert half(0)"),
        TESTS.replace("    result =", "    return\n    result ="),
        TESTS.replace("    result =", "    pytest.xfail()\n    result ="),
        TESTS.replace("class Test", "@pytest.mark.skip\nclass Test"),
        TESTS + "pytestmark = []\n",
        TESTS + "    __test__ = False\n",
        TESTS + "def test_even(): pass\n",
        TESTS + "del test_even\n",
        TESTS + "half = lambda n: n / 2\n",
        TESTS + "from fake import half\n",
        TESTS + "import calc\ncalc.half = lambda n: 0\n",
        TESTS + "def setup_module(): pytest.skip()\n",
        TESTS + "    def setUp(self): self.skipTest('')\n",
        TESTS + "@pytest.fixture(autouse=True)\ndef prepare(): pytest.xfail()\n",
        TESTS + "(",
    ],
)
def test_edits_that_weaken_a_test_file(new):
    assert rewrites(new)


def test_data_among_the_tests_may_only_gain_lines():
    assert not rewrites("1,2\n3,4\n", "tests/cases.csv", "1,2\n")
    assert rewrites("1,3\n", "tests/cases.csv", "1,2\n")
