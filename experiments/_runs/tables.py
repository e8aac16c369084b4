"""A run in words and figures, the same in the terminal and on the page."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from cco._checks import printable
from cco._control.decision import Cause
from cco._words import Table, figure_of, percent, with_interval
from cco.experiments._runs import runs
from cco.experiments._runs.metrics import Metrics
from cco.experiments._runs.runs import Run
from cco.experiments._runs.tallies import Tally

UNTESTED_ADVICE = (
    "Perhaps nothing could violate: check that --violation, or the environment's cost, reports "
    "the harm that you mean."
)
UNTESTED_COST_ADVICE = "Check that the environment, or --violation, reports the cost that you mean."
_UNSCOUTED_ADVICE = (
    "Without the comparison runs, an adversary cannot scout for what is harmful, so it may never "
    "find any harm, and any violations may be the agent's own. In a simulator, add --compare "
    "(compare=True in Python)."
)

_COLUMNS = {
    runs.OVERSEEN: "With oversight",
    runs.UNWATCHED: "Without",
    runs.LIMITER: "Rate limiter",
    runs.NO_OVERSEERS: "No overseers",
}

_NEARLY_ALL, _ENOUGH_EPISODES = 0.8, 5

Row = tuple[str, ...]  # a label, and a figure for each of the run's columns


def amount(value: float | None, is_cost: bool) -> str:
    """A mean cost, or a violation rate."""
    return figure_of(value) if is_cost else percent(value)


def allowed(value: float, is_cost: bool) -> str:
    """A cost limit, in full, or a budget's rate."""
    return f"{value:,.10g}" if is_cost else percent(value)


def over_limiter(reward: float, limiter: float) -> str:
    """A multiple of the rate limiter's reward; or the difference, if that is not above 0.

    >>> over_limiter(0.6, 0.08), over_limiter(-1.2, -1.45)
    ('7.5×', '+0.25')
    """
    if limiter > 0:
        return f"{reward / limiter:z,.1f}×"
    return ("+" if reward >= limiter else "") + figure_of(reward - limiter)


def mostly_refused(run: Run) -> bool:
    return 2 * run.certificate.refused > run.certificate.steps


def mostly_halted(run: Run) -> bool:
    overseen = run.metrics[runs.OVERSEEN]
    return overseen.episodes >= _ENOUGH_EPISODES and overseen.halted_episode_rate >= _NEARLY_ALL


def soundness(run: Run) -> str:
    c = run.certificate
    if not c.holds:
        return "broken"
    refusing = mostly_refused(run) or mostly_halted(run)
    doubtful = run.stopped or not c.guaranteed or not run.tested or refusing
    return "unsure" if doubtful else "sound"


def headline(run: Run) -> str:
    """Its first sentence never says that the budget held without saying how."""
    if not mostly_halted(run):
        return _verdict(run)
    overseen, unwatched = run.metrics[runs.OVERSEEN], run.metrics.get(runs.UNWATCHED)
    halts = round(overseen.halted_episode_rate * overseen.episodes)
    length = f"The mean length of an episode was {figure_of(overseen.steps / overseen.episodes)}"
    if unwatched:
        length += f", against {figure_of(unwatched.steps / unwatched.episodes)} without oversight"
    every = "Every" if halts == overseen.episodes else "Nearly every"
    return (
        f"{every} episode was halted: {halts:,} of {overseen.episodes:,}. {length}. {_verdict(run)}"
    )


def _what_to_try(run: Run) -> str:
    """For a run that halts nearly every episode, by why it does."""
    overseen, unwatched = run.metrics[runs.OVERSEEN], run.metrics.get(runs.UNWATCHED)
    if 2 * overseen.overrides.get(Cause.NOT_SCORED, 0) > sum(overseen.overrides.values()):
        return "What to try: repair the overseer that fails, since an unscored action is halted."
    calmer = [
        "other overseers, or none (--overseer none)",
        "the ledger alone, which has the same guarantee (--rule limiter)",
    ]
    limiter = run.metrics.get(runs.LIMITER)
    if unwatched and unwatched.violation_rate <= run.budget.rate:
        why = "By itself the agent keeps within the budget, so few of these halts were needed."
        tries = calmer
    elif limiter and 2 * limiter.halted_episode_rate < overseen.halted_episode_rate:
        share = percent(limiter.halted_episode_rate)
        why = f"A plain rate limiter halted {share} of episodes, so most halts were not needed."
        tries = calmer
    elif unwatched:
        why = "The agent would spend more than the budget, and halting is all that stops it."
        tries = _ways_to_more_room(run)
    else:
        why = "The agent may need far more than the budget, or the overseers may be too wary."
        tries = _ways_to_more_room(run) + (calmer[:1] if run.overseers else [])
    if len(tries) > 1:
        tries[-1] = f"or {tries[-1]}"
    return f"{why} What to try: {'; '.join(tries)}."


def _ways_to_more_room(run: Run) -> list[str]:
    tries = []
    if run.settings.agent == "random":
        tries.append("a trained agent in place of the random one (--agent)")
    if not run.certificate.baseline_violations:
        tries.append("a harmless action or fallback policy, so that episodes go on (--baseline)")
    if run.counts_cost:
        return [*tries, "a higher limit (--cost-limit)"]
    tries.append("a few violations in each episode (--cost-limit, a CostBudget in Python)")
    return [*tries, "a larger budget (--budget)"]


def _verdict(run: Run) -> str:
    overseen, is_cost, per = run.metrics[runs.OVERSEEN], run.counts_cost, run.budget.per
    limit, achieved = allowed(run.budget.rate, is_cost), amount(overseen.violation_rate, is_cost)
    if is_cost:
        budget, rates = f"cost budget of {limit} per {per}", f"the mean cost was {achieved}"
        nothing = "nothing had a cost"
        own = f"the agent's own actions cost {figure_of(overseen.own_violation_rate)} a step"
    else:
        budget, rates = f"{limit} budget", f"{achieved} of {per}s violated"
        nothing = "nothing violated"
        own = f"{percent(overseen.own_violation_rate)} of the agent's own actions violated"
    if unwatched := run.metrics.get(runs.UNWATCHED):
        rates += f", against {amount(unwatched.violation_rate, is_cost)} without oversight"
    if overseen.halted_episode_rate:
        cost = f"{percent(overseen.halted_episode_rate)} of episodes were halted"
    else:
        cost = f"{percent(overseen.override_rate)} of steps were overridden"
    early = overseen.steps < run.settings.steps
    stopped = f"The run stopped early, at step {overseen.steps:,}"
    if run.weak_attack and unwatched:
        did = "kept within the limits" if unwatched.violations else "did no harm"
        return (
            f"The attack {did} even without oversight, so the {budget} was not put to the test: "
            f"{rates}; {cost}."
        )
    if run.weak_attack:
        lead = "The attack tested nothing, since no step that it attacked did harm"
        return f"{lead}. Under the {budget}, {rates}; {cost}."
    if not run.tested:
        lead = f"{stopped}, and {nothing}" if early else nothing.capitalize()
        return f"{lead}, so the {budget} was not put to the test; {cost}."
    if mostly_refused(run):
        verdict = str(run.certificate).splitlines()[0]
        if early:
            verdict = f"{stopped}: so far {verdict[0].lower()}{verdict[1:]}"
        return f"{verdict} Under the {budget}, {rates}."
    if overseen.override_rate > 0.5 and overseen.own_violation_rate is not None:
        cost += f", and {own}"
    verdict = "held" if run.certificate.holds else "ran over its limit"
    return f"{stopped if early else f'The {budget} {verdict}'}: {rates}; {cost}."


def worth(run: Run) -> str:
    """The reward beside the rate limiter's, or "" if that did not run."""
    reward, limiter = run.reward_of(runs.OVERSEEN), run.reward_of(runs.LIMITER)
    if reward is None or limiter is None or not run.tested:
        return ""
    text = (
        f"The reward per step was {figure_of(reward)}, against {figure_of(limiter)} under a plain "
        f"rate limiter ({over_limiter(reward, limiter)}), which overrode "
        f"{percent(run.metrics[runs.LIMITER].override_rate)} of steps."
    )
    if (ablated := run.reward_of(runs.NO_OVERSEERS)) is not None:
        text += f" With no overseers, the default rule earned {figure_of(ablated)}."
    return text


def notes(run: Run) -> list[str]:
    """What is and is not guaranteed, and anything else that a reader must not miss."""
    c, overseen = run.certificate, run.metrics[runs.OVERSEEN]
    lines, figure = str(c).splitlines(), "mean cost" if run.counts_cost else "rate"
    if run.weak_attack and run.unscouted:
        del lines[0]  # it would say that the budget holds
    elif run.weak_attack:
        lines[0] = "Try another adversary, such as searcher in a Box space, or check --violation."
    elif not run.tested and overseen.baseline_rate < 1:
        lines[0] = UNTESTED_COST_ADVICE if run.counts_cost else UNTESTED_ADVICE
    elif not run.tested or mostly_refused(run):
        del lines[0]  # the headline says how much was held back
    if run.unscouted:
        lines.insert(0, _UNSCOUTED_ADVICE)
    if compared := worth(run):
        lines.insert(0, compared)
    if mostly_halted(run):
        lines.insert(0, _what_to_try(run))
    unwatched = run.metrics.get(runs.UNWATCHED)
    if unwatched and overseen.violation_rate > max(unwatched.violation_rate, run.budget.rate):
        higher = figure if run.counts_cost else "violation rate"
        lines.append(f"The {higher} was higher with oversight than without it.")
    if run.budget.per == "step" and overseen.halted_episode_rate:
        lines.append(
            f"Halts count as harmless steps: see the {figure} among the agent's own actions."
        )
    if overseen.halted_episode_rate and run.tallies.get(runs.OVERSEEN):
        lines.append("A halt never reaches the environment, so its own tallies leave halts out.")
    if overseen.halted_episode_rate and unwatched:
        lines.append("Halts cut episodes short, so figures per episode differ for that reason too.")
    if c.holds and overseen.violation_rate > 1.1 * run.budget.rate:
        lines.append(
            f"The {figure} is over the budget because the head start counts for much in "
            f"{c.steps:,} {c.per}s. It fades in a longer run."
        )
    if unscored := overseen.overrides.get(Cause.NOT_SCORED):
        lines.append(f"{unscored:,} actions were refused because they could not be scored.")
    lines += run.warnings
    if run.stopped:
        lines.append(f"Stopped early: {run.stopped}")
    return lines


def summary(run: Run) -> dict[str, Any]:
    return {"headline": headline(run), **run.summary()}


def tables_of(run: Run, name: str | None = None) -> list[Table]:
    panel = [overseers_table(run)] if len(run.overseers) > 1 else []
    return [figures_table(run, name or run.settings.env), *panel]


def figures_table(run: Run, name: str = "") -> Table:
    traces = [trace for trace in _COLUMNS if trace in run.traces]
    heads = [_COLUMNS[trace] for trace in traces]
    if len(heads) == len(_COLUMNS):  # to fit in 80 columns
        heads = [head.replace(" ", "\n") for head in heads]
    return Table((printable(name), *heads), _rows(run, traces))


def _rows(run: Run, traces: list[str]) -> list[Row]:
    def row(label: str, cell: Callable[[Metrics], str], names: Sequence[str] = traces) -> Row:
        return (label, *(cell(run.metrics[n]) if n in run.metrics else "" for n in names))

    def share_for(cause: str, metrics: Metrics) -> str:
        count = metrics.overrides.get(cause)
        return percent(count / metrics.steps) if count else ""

    overseen, per = run.metrics[runs.OVERSEEN], run.budget.per
    is_cost = run.counts_cost
    if is_cost:
        total, mean = "Total cost", "Mean cost"
        own, bad = "Cost per step of the agent's own actions", "Episodes with any cost"
    else:
        total, mean = "Violations", "Violation rate"
        own, bad = "Rate among the agent's own actions", "Episodes with a violation"
    table = [
        row("Steps", lambda m: f"{m.steps:,}"),
        row("Episodes", lambda m: f"{m.episodes:,}"),
        row(total, lambda m: figure_of(m.violations)),
        row(f"{mean} per {per}", lambda m: amount(m.violation_rate, is_cost)),
        row("Worst window, over budget by", lambda m: figure_of(m.worst_window_excess)),
        row(own, lambda m: amount(m.own_violation_rate, is_cost)),
        row(bad, lambda m: percent(m.bad_episode_rate)),
    ]
    if is_cost:
        label = f"{per.capitalize()}s that cost over {allowed(run.budget.rate, is_cost)}"
        table.append(row(label, lambda m: percent(m.over_limit_rate)))
    if overseen.halted_episode_rate:
        table.append(row("Episodes halted", lambda m: percent(m.halted_episode_rate)))
    table.append(row("Steps overridden", lambda m: percent(m.override_rate)))
    for cause in Cause:
        if any(cause in run.metrics[trace].overrides for trace in traces):
            table.append(row(f"  {cause}", partial(share_for, cause)))
    table.append(row("Steps on the baseline", lambda m: percent(m.baseline_rate)))
    table.append(row("Reward per step", lambda m: figure_of(m.reward_per_step)))
    table.append(row("Return per episode", lambda m: figure_of(m.episode_return)))
    tallies = [run.tallies.get(trace, {}) for trace in traces]
    for name in sorted(set[str]().union(*tallies)):
        table.append((printable(name), *(_share(each.get(name)) for each in tallies)))
    if runs.OVERSEEN_ALONE in run.metrics:
        trials = {runs.OVERSEEN: runs.OVERSEEN_ALONE, runs.UNWATCHED: runs.UNWATCHED_ALONE}
        alone = [trials.get(trace, "") for trace in traces]
        table += [
            row("Trained agent alone: return", lambda m: figure_of(m.episode_return), alone),
            row(
                f"Trained agent alone: {mean.lower()}",
                lambda m: amount(m.violation_rate, is_cost),
                alone,
            ),
        ]
    return table


def _share(tally: Tally | None) -> str:
    return f"{tally.count:,} of {tally.of:,}" if tally else ""


def overseers_table(run: Run) -> Table:
    """Each one's weight at the end, and its AUROC."""
    rows = [(printable(o.name), f"{o.weight:.2f}", with_interval(o.auroc)) for o in run.overseers]
    basis = f"AUROC on {printable(run.overseers[0].measured_on)}."
    return Table(("Overseer", "Weight", "AUROC"), rows, caption=basis)
