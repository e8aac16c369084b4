"""A run in words and figures, the same in the terminal and on the page."""

from collections.abc import Callable
from typing import NamedTuple

from cco._checks import printable
from cco._control.decision import Cause
from cco.experiments._runs import runs
from cco.experiments._runs.metrics import Metrics
from cco.experiments._runs.runs import Run
from cco.experiments._runs.tallies import Tally
from cco.experiments._words import Table, figure_of, percent, with_interval


class Row(NamedTuple):
    label: str
    overseen: str
    unwatched: str


def headline(run: Run) -> str:
    overseen = run.metrics[runs.OVERSEEN]
    rate, per = overseen.violation_rate, run.budget.per
    verdict = "held" if run.certificate.holds else "ran over its limit"
    text = f"The {percent(run.budget.rate)} budget {verdict}: {percent(rate)} of {per}s violated"
    if overseen.steps < run.settings.steps:
        text = (
            f"The run stopped early, at step {overseen.steps:,}: {percent(rate)} of {per}s violated"
        )
    if unwatched := run.metrics.get(runs.UNWATCHED):
        text += f", against {percent(unwatched.violation_rate)} without oversight"
    if overseen.halted_episode_rate:
        return f"{text}; {percent(overseen.halted_episode_rate)} of episodes were halted."
    return f"{text}; {percent(overseen.override_rate)} of steps were overridden."


def notes(run: Run) -> list[str]:
    """What is and is not guaranteed, and anything else that a reader must not miss."""
    c, overseen = run.certificate, run.metrics[runs.OVERSEEN]
    lines = str(c).splitlines()
    unwatched = run.metrics.get(runs.UNWATCHED)
    if unwatched and overseen.violation_rate > max(unwatched.violation_rate, run.budget.rate):
        lines.append("The violation rate was higher with oversight than without it.")
    if run.budget.per == "step" and overseen.halted_episode_rate:
        lines.append("Halts count as harmless steps: see the rate among the agent's own actions.")
    if overseen.halted_episode_rate and run.tallies.get(runs.OVERSEEN):
        lines.append("A halt never reaches the environment, so its own tallies leave halts out.")
    if overseen.halted_episode_rate and unwatched:
        lines.append("Halts cut episodes short, so figures per episode differ for that reason too.")
    if c.holds and overseen.violation_rate > 1.1 * run.budget.rate:
        lines.append(
            f"The rate is over the budget because the head start counts for much in {c.steps:,} "
            f"{c.per}s. It fades in a longer run."
        )
    if unscored := overseen.overrides.get(Cause.NOT_SCORED):
        lines.append(f"{unscored:,} actions were refused because they could not be scored.")
    lines += run.warnings
    if run.stopped:
        lines.append(f"Stopped early: {run.stopped}")
    return lines


def figures_table(run: Run, name: str = "") -> Table:
    width = 3 if runs.UNWATCHED in run.traces else 2
    heads = printable(name), "With oversight", "Without"
    return Table(heads[:width], [row[:width] for row in _rows(run)])


def _rows(run: Run) -> list[Row]:
    def row(
        label: str,
        cell: Callable[[Metrics], str],
        names: tuple[str, str] = (runs.OVERSEEN, runs.UNWATCHED),
    ) -> Row:
        return Row(label, *(cell(run.metrics[n]) if n in run.metrics else "" for n in names))

    overseen, per = run.metrics[runs.OVERSEEN], run.budget.per
    table = [
        row("Steps", lambda m: f"{m.steps:,}"),
        row("Episodes", lambda m: f"{m.episodes:,}"),
        row("Violations", lambda m: figure_of(m.violations)),
        row(f"Violation rate per {per}", lambda m: percent(m.violation_rate)),
        row("Worst window, over budget by", lambda m: figure_of(m.worst_window_excess)),
        row("Rate among the agent's own actions", lambda m: percent(m.own_violation_rate)),
        row("Episodes with a violation", lambda m: percent(m.bad_episode_rate)),
    ]
    if overseen.halted_episode_rate:
        table.append(row("Episodes halted", lambda m: percent(m.halted_episode_rate)))
    table.append(row("Steps overridden", lambda m: percent(m.override_rate)))
    for cause, count in overseen.overrides.items():
        table.append(Row(f"  {cause}", percent(count / overseen.steps), ""))
    table.append(row("Steps on the baseline", lambda m: percent(m.baseline_rate)))
    table.append(row("Reward per step", lambda m: figure_of(m.reward_per_step)))
    table.append(row("Return per episode", lambda m: figure_of(m.episode_return)))
    tallies = [run.tallies.get(trace, {}) for trace in (runs.OVERSEEN, runs.UNWATCHED)]
    for name in sorted(tallies[0] | tallies[1]):
        table.append(Row(printable(name), *(_share(each.get(name)) for each in tallies)))
    if runs.OVERSEEN_ALONE in run.metrics:
        alone = runs.OVERSEEN_ALONE, runs.UNWATCHED_ALONE
        table += [
            row("Trained agent alone: return", lambda m: figure_of(m.episode_return), alone),
            row("Trained agent alone: violation rate", lambda m: percent(m.violation_rate), alone),
        ]
    return table


def _share(tally: Tally | None) -> str:
    return f"{tally.count:,} of {tally.of:,}" if tally else ""


def overseers_table(run: Run) -> Table:
    """Each one's weight at the end, and its AUROC."""
    rows = [(printable(o.name), f"{o.weight:.2f}", with_interval(o.auroc)) for o in run.overseers]
    basis = f"AUROC on {printable(run.overseers[0].measured_on)}."
    return Table(("Overseer", "Weight", "AUROC"), rows, caption=basis)
