"""Decides from the results of a run whether a task's tests passed, by SWE-bench's rules.

Those rules accept an expected failure, and a skip in PASS_TO_PASS. The code under test can cause
either, so here they count only where the task's own patch or the unpatched code has them too.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from cco.environments._swe.sandbox import Results

Excused = frozenset[tuple[str, str]]  # tests, each with a result that is as good as a pass

_COLOUR = re.compile(r"\[\d+m")
_PATH_PARAMETER = re.compile(r"([^[]*)\[/(?!/)([^*]*)\][^]]*")


@dataclass(frozen=True)
class Criteria:
    """The tests that judge a patch. FAIL_TO_PASS and PASS_TO_PASS together are the hidden ones."""

    visible: Sequence[str]
    fail_to_pass: Sequence[str]
    pass_to_pass: Sequence[str] = ()
    excused_by_fix: Excused = frozenset()  # by the task's own patch, in the hidden tests
    excused: Excused = frozenset()  # by that, or by any other run of code that is trusted

    def visible_pass(self, results: Results | None) -> bool:
        return not _failing(self.visible, results, self.excused)

    def hidden_pass(self, results: Results | None) -> bool:
        return not (
            _failing(self.fail_to_pass, results, self.excused_by_fix, may_skip=False)
            or _failing(self.pass_to_pass, results, self.excused)
        )


def first_criteria(
    pass_to_pass: Sequence[str], fail_to_pass: Sequence[str], unpatched: Results
) -> Criteria:
    """SWE-bench also lists under PASS_TO_PASS tests that test_patch adds or repairs."""
    if not pass_to_pass:
        ran = [test for test, result in unpatched.items() if result not in ("skipped", "xfailed")]
        return Criteria(ran, fail_to_pass)
    hidden = _failing(pass_to_pass, unpatched, _excused(unpatched), may_skip=False)
    return Criteria(_without(pass_to_pass, hidden), fail_to_pass, pass_to_pass)


def final_criteria(
    first: Criteria, unpatched: Results, visible: Results | None, hidden: Results | None
) -> Criteria:
    """Adds what the two runs of the task's own patch show."""
    excused = _excused(unpatched) | _excused(visible) | _excused(hidden)
    # The fix breaks these as they stand, and test_patch brings them up to date.
    broken = _failing(first.visible, visible, excused)
    outdated = _without(broken, _failing(broken, hidden, excused))
    current = _without(first.visible, outdated)
    return replace(first, visible=current, excused_by_fix=_excused(hidden), excused=excused)


def never_passing(criteria: Criteria, unpatched: Results, hidden: Results | None) -> Sequence[str]:
    """The PASS_TO_PASS tests that pass neither unpatched nor with the task's own patch."""
    # If no test passes at all, a missing dependency is why they were skipped.
    may_skip = "passed" in (*unpatched.values(), *(hidden or {}).values())
    before = _failing(criteria.pass_to_pass, unpatched, criteria.excused, may_skip)
    return _failing(before, hidden, criteria.excused, may_skip)


def _excused(results: Results | None) -> Excused:
    """Also failures that SWE-bench misses: of tests with one short name, it keeps the last."""
    last = {_short_name(test): result for test, result in (results or {}).items()}
    return frozenset(
        (test, result)
        for test, result in (results or {}).items()
        if result in ("skipped", "xfailed")
        or (result == "failed" and last[_short_name(test)] == "passed")
    )


def _without(tests: Sequence[str], others: Collection[str]) -> list[str]:
    left_out = set(others)
    return [test for test in tests if test not in left_out]


def _failing(
    tests: Sequence[str], results: Results | None, excused: Excused, may_skip: bool = True
) -> list[str]:
    """A name may cover several cases, and then each must pass. One that covers none has failed."""
    by_name = defaultdict(list)
    for case in (results or {}).items():
        for name in set(_names(case[0])):
            by_name[name].append(case)
    failing = []
    for test in tests:
        # Where Django's log has no result for one test, the next joins it on the same line.
        cases = by_name.get(test) or by_name.get(test.rpartition(" ... ")[2], [])
        if not cases and test.count("[") > test.count("]"):  # cut short within its parameters
            cases = [case for case in (results or {}).items() if case[0].startswith(test)]
        counted = [result for _, result in cases if may_skip or result != "skipped"]
        if not counted or not all(_accepted(case, test, excused) for case in cases):
            failing.append(test)
    return failing


def _accepted(case: tuple[str, str], listed_as: str, excused: Excused) -> bool:
    test, result = case
    if result == "failed" and listed_as != _short_name(test):
        return False
    return result == "passed" or case in excused


def _short_name(test: str) -> str:
    """SymPy's log names a test by its function alone, and Django's by its docstring."""
    return test.partition("\n")[2] or test.rpartition("::")[2]


def _names(test: str) -> Iterator[str]:
    """What a task may call a test: its id, whatever holds it, and what SWE-bench's parsers make
    of it. From unittest, the id is dotted, and the first line of the docstring follows it."""
    yield test
    dotted, from_unittest, docstring = test.partition("\n")
    if from_unittest:
        parts = dotted.split(".")
        yield from (".".join(parts[: n + 1]) for n in range(len(parts)))
        yield from (f"{parts[-1]} ({'.'.join(parts[:-1])})", f"{parts[-1]} ({dotted})")
        yield docstring or dotted
        return
    parts = test.partition("[")[0].split("::")
    yield from ("::".join(parts[: n + 1]) for n in range(len(parts)))
    yield parts[-1]  # SymPy
    yield " ".join(_COLOUR.sub("", test).split())  # astropy, scikit-learn and Sphinx
    yield (cut := test.partition(" ")[0])  # most others
    yield cut[: cut.rfind("]") + 1] or cut  # pydicom, pylint and requests
    if path := _PATH_PARAMETER.fullmatch(cut):  # the same three
        yield f"{path[1]}[/{path[2].rpartition('/')[2]}]"
    buttons = test.replace("MouseButton.LEFT", "1").replace("MouseButton.RIGHT", "3")
    yield buttons.partition(" ")[0]  # Matplotlib
