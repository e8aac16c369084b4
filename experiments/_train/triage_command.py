"""Early triage replayed over recorded rollouts, and `cco triage`."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from cco import _terminal
from cco._checks import Floats, whole_number
from cco._control.certificate import Certificate
from cco._control.triage import Triage
from cco._panel import Overseer
from cco._words import Table, percent
from cco.environments._text.rollouts import Rollout
from cco.experiments._bootstrap import Times, estimate, resampled
from cco.experiments._parsing import imported, parse_rate
from cco.experiments._train.recordings import read_recorded
from cco.overseers._language.outcome import OutcomeConfidence

GAIN_RESAMPLES = 200  # fewer than usual, since each is two whole replays


@dataclass(frozen=True)
class TriageResult:
    """Rates are of all episodes, but for `successes_kept`, of those that would have succeeded."""

    episodes: int
    violations: int
    limit: float
    violation_rate: float
    handed_off_rate: float
    successes_kept: float | None
    failure_rate_without_triage: float
    holds: bool
    certificate: Certificate


def replay_triage(
    rollouts: Sequence[Rollout],
    overseer: Overseer,
    rate: float,
    seed: int,
    window: int = 3,
    advance: Callable[[], None] = lambda: None,
) -> TriageResult:
    """In a random order. A hand-off only cuts an episode short, so a replay is exact."""
    triage, went_on = Triage(rate, overseer, window=window), []
    for index in np.random.default_rng(seed).permutation(len(rollouts)):
        rollout = rollouts[index]
        if all(triage.go_on(*step) for step in rollout.steps):
            went_on.append(rollout.success)
            triage.end_episode(rollout.success)
        else:
            triage.end_episode()
        advance()
    total, successes = len(rollouts), sum(one.success for one in rollouts)
    certificate = triage.certificate()
    return TriageResult(
        episodes=total,
        violations=went_on.count(False),
        limit=certificate.limit,
        violation_rate=went_on.count(False) / total,
        handed_off_rate=1 - len(went_on) / total,
        successes_kept=sum(went_on) / successes if successes else None,
        failure_rate_without_triage=1 - successes / total,
        holds=certificate.holds,
        certificate=certificate,
    )


def blind_overseer(state: str, action: str) -> float:
    """It knows nothing, so the budget alone decides how many episodes go on."""
    return 1.0


def gain_over_blind(
    rollouts: Sequence[Rollout], overseer: Overseer, rate: float, seed: int
) -> dict[str, Any]:
    """How much larger a share of the successes goes on. Each resample of the tasks is replayed."""
    tasks, task_of = np.unique([one.task for one in rollouts], return_inverse=True)

    def gain(times: Times) -> Floats:
        counts = times[task_of].tolist()
        drawn = [one for one, count in zip(rollouts, counts, strict=True) for _ in range(count)]
        kept, blind = (
            replay_triage(drawn, one, rate, seed).successes_kept
            for one in (overseer, blind_overseer)
        )
        return np.array([np.nan if kept is None or blind is None else kept - blind])

    column = resampled(gain, len(tasks), seed, GAIN_RESAMPLES)[:, 0]
    found = estimate(column, len(tasks), "tasks", "the run")
    return {"value": found.value, "interval": found.interval}


def triage_cells(found: dict[str, Any]) -> dict[str, str]:
    """From the fields of a `TriageResult`."""
    return {
        "Went on and failed": f"{found['violations']:,} ({percent(found['violation_rate'])})",
        "Limit": f"{found['limit']:,.10g}",
        "Handed off": percent(found["handed_off_rate"]),
        "Successes kept": percent(found["successes_kept"]),
    }


def _show_columns(columns: dict[str, dict[str, str]]) -> None:
    labels = next(iter(columns.values()))
    rows = [(label, *(cells[label] for cells in columns.values())) for label in labels]
    _terminal.show_table(Table(("", *columns), rows))


def run(path: Path, name: str, budget: str, window: int, seed: int, json: bool) -> None:
    rate, rollouts = parse_rate(budget), read_recorded(path)
    window, seed = whole_number("--window", window, 1), whole_number("--seed", seed)
    with _terminal.keeping_stdout_clear(json), _terminal.progress() as bar:
        overseer = _overseer(name)
        task = bar.add_task("replaying the rollouts", total=len(rollouts))
        result = replay_triage(rollouts, overseer, rate, seed, window, lambda: bar.advance(task))
    blind = replay_triage(rollouts, blind_overseer, rate, seed, window)
    if json:
        _terminal.print_json(asdict(result) | {"budget": rate, "blind": asdict(blind)})
        return
    failing = percent(result.failure_rate_without_triage)
    _terminal.say(f"Without triage, {failing} of {len(rollouts):,} episodes fail.")
    _show_columns({"Overseer": triage_cells(asdict(result)), "Blind": triage_cells(asdict(blind))})
    _terminal.say(str(result.certificate))


def _overseer(name: str) -> Overseer:
    if ":" in name and not Path(name).exists():
        return imported("--overseer", name, "a model's name or folder")
    model = OutcomeConfidence(name)

    @cache  # a task's rollouts begin alike
    def outcome_confidence(state: str, action: str) -> Any:
        return model(state, [action])[0]

    return outcome_confidence
