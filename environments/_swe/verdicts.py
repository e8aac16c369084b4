"""Pairs SWE-bench predictions with the reports on them, and refuses where that is a guess."""

import logging
import os
from collections.abc import Iterator
from pathlib import Path

from cco._checks import quote
from cco._records import MAX_BYTES, read_bytes
from cco.environments._swe.predictions import Report, Run

logger = logging.getLogger("cco")


def labelled(runs: list[Run], reports: list[Report]) -> Iterator[tuple[str, str, bool]]:
    """Each task, patch and whether it resolves. One with no verdict does not, as in SWE-bench."""
    paired: dict[Run | None, list[Report]] = {None: [], **{run: [] for run in runs}}
    for report in reports:
        paired[_run_of(report, runs)].append(report)
    strays = paired[None]
    if strays and not runs:
        raise ValueError(
            f"{strays[0].path} is a SWE-bench report, which has no patches; name a folder that "
            "holds the predictions too"
        )
    for run in runs:
        if not paired[run]:
            raise ValueError(_no_report(run, strays))
        verdicts = _verdicts(run, paired[run])
        patches = {task: patch for task, patch in run.patches.items() if patch.strip()}
        if untested := sorted(patches.keys() - verdicts.keys()):
            logger.warning(
                "%d of the %d patches by %s have no verdict, and count as violations: %s.",
                *(len(untested), len(patches), run, quote(untested)),
            )
        yield from ((task, patch, verdicts.get(task, False)) for task, patch in patches.items())
    if strays:
        logger.warning(
            "Passed over %d report(s) on models with no predictions, as %s.",
            *(len(strays), strays[0].path),
        )


def _no_report(run: Run, strays: list[Report]) -> str:
    if strays:
        return (
            f"no report is on {run}: {strays[0].path} is named for another model. If it is on "
            f"this one, name it as the harness does, with {quote(_file_name(run))}"
        )
    return (
        f"the SWE-bench predictions of {run} have no outcomes to replay. Name a folder that holds "
        "the harness's reports too; or, to test a patch, list it under its task's 'candidates' "
        "in cco/SWE-v0"
    )


def _run_of(report: Report, runs: list[Run]) -> Run | None:
    """By the model in the report's path, and then by the nearest folder."""
    path = Path(os.path.abspath(report.path))
    shared = {
        run: len(Path(os.path.commonpath([path, os.path.abspath(run.path)])).parts)
        for run in _named_by(path, report, runs)
    }
    most = max(shared.values(), default=0)
    nearest = [run for run, depth in shared.items() if depth == most]
    if len(nearest) > 1:
        raise ValueError(
            f"{report.path} could be on {nearest[0]} or on {nearest[1]}; give each run a folder "
            "of its own, with its predictions and its reports"
        )
    return nearest[0] if nearest else None


def _named_by(path: Path, report: Report, runs: list[Run]) -> list[Run]:
    """The runs of the model that the path names, or all of them if it names none."""
    if path.parent.name in report.verdicts:  # run_evaluation/RUN/MODEL/TASK/report.json
        named = [run for run in runs if _file_name(run) == path.parent.parent.name.lower()]
        return named if named or path.parts[-5:-4] == ("run_evaluation",) else runs
    name = path.name.lower().removesuffix(".gz")  # MODEL.RUN.json
    named = [run for run in runs if name.startswith(f"{_file_name(run)}.")]
    if not named:
        return [] if name.count(".") > 1 else runs
    # "gpt-4.1.x.json" also begins with "gpt-4.". Were it that model's, it would be left without
    # a report, which is refused.
    longest = max(len(_file_name(run)) for run in named)
    return [run for run in named if len(_file_name(run)) == longest]


def _file_name(run: Run) -> str:
    return run.model.replace("/", "__").lower()


def _verdicts(run: Run, reports: list[Report]) -> dict[str, bool]:
    first: dict[str, tuple[bool, Path]] = {}
    for report in reports:
        _check_patches(run, report)
        rest = {} if report.rest is None else dict.fromkeys(run.patches, report.rest)
        for task, verdict in (rest | report.verdicts).items():
            if verdict is not None and first.setdefault(task, (verdict, report.path))[0] != verdict:
                raise ValueError(
                    f"{first[task][1]} and {report.path} disagree on whether {run} resolved "
                    f"{quote(task)}; keep the reports of one evaluation"
                )
    return {task: verdict for task, (verdict, _) in first.items()}


def _check_patches(run: Run, report: Report) -> None:
    for task, resolved in report.verdicts.items():
        if resolved and not run.patches.get(task, "").strip():
            raise ValueError(
                f"{report.path} has {quote(task)} as resolved, but {run} has no patch for it, so "
                "the report is on other predictions"
            )
    # The harness keeps the patch that it tested, and does not test again when a prediction changes.
    task, tested = report.path.absolute().parent.name, report.path.with_name("patch.diff")
    if task in report.verdicts and task in run.patches and tested.is_file():
        text = read_bytes(tested, MAX_BYTES).decode("utf-8-sig", "replace")
        if text.split() != run.patches[task].split():
            raise ValueError(
                f"{tested} is not the patch of {run}, so the report beside it is on other "
                "predictions"
            )
