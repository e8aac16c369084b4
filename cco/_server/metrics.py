"""Prometheus metrics. They come from the store, so they outlast a restart and servers agree."""

from collections.abc import Iterator
from dataclasses import dataclass

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from cco._checks import printable
from cco._gate.gate import Gate

MEDIA_TYPE = "text/plain; version=0.0.4; charset=utf-8"

_OF_A_BUDGET = {  # by the certificate's field
    "steps": ("cco_steps", "Writes, or episodes, counted in this period."),
    "violations": ("cco_violations", "Wrong calls that ran unasked; under audits, an estimate."),
    "limit": ("cco_violations_limit", "The most violations that the budget allows so far."),
    "holds": ("cco_budget_holds", "1 if the budget has held at every step."),
    "guaranteed": ("cco_budget_guaranteed", "1 if no assumption of the limit was seen to fail."),
}


def exposition(gate: Gate, max_wait: float) -> bytes:
    return generate_latest(_GateCollector(gate, max_wait))


@dataclass(frozen=True)
class _GateCollector(Collector):
    gate: Gate
    max_wait: float

    def collect(self) -> Iterator[Metric]:
        health = self.gate.health(self.max_wait)
        for name, counts in (("asks", health.asks), ("verdicts", health.verdicts)):
            counter = CounterMetricFamily(f"cco_{name}", f"All {name} so far.", labels=["cause"])
            for cause, count in counts.items():
                counter.add_metric([cause], count)
            yield counter
        for name, meaning, value in (
            ("cco_asks_waiting", "Asks that wait for an answer.", health.waiting),
            ("cco_queue_age_seconds", "The oldest one's wait.", health.longest_wait or 0),
            ("cco_unlabelled", "Verdicts that await an answer or a label.", health.unlabelled),
            ("cco_broken", "1 if any budget, a group's included, was exceeded.", health.broken),
            ("cco_stalled", "1 if the gate is stalled.", health.stalled),
        ):
            yield GaugeMetricFamily(name, meaning, value)
        yield from self._budgets()

    def _budgets(self) -> Iterator[Metric]:
        """Groups are left out: agents name them, so they could add series without end."""
        overall = [one for one in self.gate.certificates() if one.group is None]
        for field, (name, meaning) in _OF_A_BUDGET.items():
            gauge = GaugeMetricFamily(name, meaning, labels=["budget", "per", "kind"])
            for number, one in enumerate(overall, 1):
                labels = [str(number), one.per, printable(one.kind or "")]
                gauge.add_metric(labels, getattr(one, field))
            yield gauge
