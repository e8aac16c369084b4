"""Reads controllers of format versions 1 to 3, and the ledgers of stores of versions 1 and 2.

Versions 1 and 2 kept a dictionary with these keys, and a decision named its ledgers in `stakes`:

    ledger/NAME/BUDGET/GROUP   a ledger, with its open tickets; GROUP is a digest, or empty
    episode/DIGEST             for a running episode, which step it is in each ledger
    worst/LEDGER/STEP          the largest loss of an episode that violated
"""

from collections.abc import Sequence
from typing import Any

from cco._checks import Key, number, whole_number
from cco._control import kernels
from cco._control.ledgers import BY_DIGEST, Episode, Ledgers, Ticket
from cco._control.records import (
    LEDGER,
    SavedEpisode,
    SavedGroup,
    SavedTicket,
    read_audit,
    read_budget,
)
from cco._control.rules import DefaultRule

Stakes = Sequence[Sequence[Any]]  # pairs of a ledger's key and the decision's step there

_ONLY_LEDGER = "ledger/live/0/"
_OLD_STATE = (
    *("steps", "debt", "peak_debt", "charged", "baseline_charged", "expired", "forgiven", "alarm"),
    *("evidence", "aftermath", "weight", "grace"),
)
_OLD_FIELDS = "decisions", "known", "approved", "overlooked"


class OldLedgers:
    """Fills blank `ledgers` from the items of one name. An episode's id is its step."""

    def __init__(self, ledgers: Ledgers, items: dict[str, Any], name: str) -> None:
        self.ledgers, self._items = ledgers, items
        self.episodes: dict[int, Episode] = {}
        self.rows: dict[str, int] = {}
        self._holders: set[tuple[str, int]] = set()
        for key, old in items.items():
            if key.startswith(f"ledger/{name}/"):
                self._read(key, old)

    def episode(self, stakes: Stakes) -> Episode:
        """The one that has these steps, with what it has lost."""
        ledgers = self.ledgers
        steps = {key: step for key, step in stakes if ledgers.array[self.rows[key]].per_episode}
        if not steps:
            return ledgers.new_episode(0, None)
        id = whole_number("step", steps[min(steps, key=self.rows.__getitem__)], 1)
        if (episode := self.episodes.get(id)) is None:
            episode = self.episodes[id] = ledgers.new_episode(id, None)
            episode.parts["ended"] = True  # unless `running` finds it
        for key, step in steps.items():
            if (group := self._items[key]["group"]) not in episode.groups:
                ledgers.add_to_episode(episode, group)
            part = episode.parts[episode.parts["ledger"].tolist().index(self.rows[key])]
            part.step, part.loss = step, self._items.get(f"worst/{key}/{step}", 0.0)
            part.violated, part.ended = part.loss > 0, episode.parts[0].ended
        return episode

    def running(self) -> dict[str, Episode]:
        """By the digests of their names."""
        found = {}
        for key, steps in self._items.items():
            if key.startswith("episode/") and (own := steps.keys() & self.rows.keys()):
                episode = self.episode([(ledger, steps[ledger]) for ledger in own])
                episode.parts["ended"] = False
                found[key.removeprefix("episode/")] = episode
        return found

    def ticket(self, id: int, stakes: Stakes, status: int) -> Ticket:
        """Book a decision again. It is OPEN in each ledger that held a ticket for it."""
        group: Key = self._items[stakes[-1][0]]["group"]
        ticket = self.ledgers.ticket_in(self.episode(stakes), id, group)
        probability = float(self.ledgers.array[0].probability)
        for at, (key, step) in zip(range(len(ticket.entries)), stakes, strict=True):
            entry, own = ticket.entries[at : at + 1], status
            entry["step"] = step
            if (key, id) in self._holders:
                own = kernels.OPEN
            kernels.issue(self.ledgers.array, ticket.episode.parts, entry, own, probability)
        return ticket

    def _read(self, key: str, old: dict[str, Any]) -> None:
        rows, place = self.ledgers.rows_of(old["group"]), int(key.split("/")[2])
        (row,) = (row for row in rows if self.ledgers.array[row].budget == place)
        records, self.rows[key] = self.ledgers.array[row : row + 1], row
        (progress,) = LEDGER.save(records)
        progress |= {name: old["state"][name] for name in _OLD_STATE}
        progress |= {name: old[name] for name in _OLD_FIELDS}
        LEDGER.restore(records, [progress | {"contradicted": int(old["contradicted"])}])
        self._holders |= {(key, id) for _, ticket in old["tickets"] for id in ticket["decisions"]}


def upgraded_controller(old: dict[str, Any], version: int) -> dict[str, Any]:
    """The content of a controller's file, in the present version.

    Before version 4 there was no risk model. One starts from the overseers' weights as they stood,
    and from a guess at their spread and level. Not to learn was then the default, and no choice.
    """
    old = _with_ledger_records(old, version) if version < 3 else old
    if (overseers := old["overseers"]) is not None:
        means = [min(number("scale", one, 0), kernels.MOST_CONCERN) for one in overseers["scale"]]
        overseers = {
            "weight": overseers["weight"],
            "mean": means,
            "square": [2 * mean**2 for mean in means],
            "level": [kernels.LOUD * mean for mean in means],
            "calm": [0.0] * len(means),
        }
    state = old["state"] if version < 3 else old["rule_state"][0]
    return old | {
        "penalty": old["penalty"] | {"learn": old["penalty"]["learn"] or None},
        "rule_state": [{"scored": state["scored"], "share": 0.0, "streak": 0, "usual_gain": 0.0}],
        "overseers": overseers,
        "model": None,
        "prices": None,
        "unlabelled": [one | {"risk": None, "features": None} for one in old["unlabelled"]],
    }


def _with_ledger_records(old: dict[str, Any], version: int) -> dict[str, Any]:
    budgets, items = [old["budget"], *old["other_budgets"]], old["ledgers"]
    audit = read_audit(old["audit"])
    ledgers = Ledgers([read_budget(budget) for budget in budgets], audit, DefaultRule())
    is_plain = not (audit or len(budgets) > 1 or ledgers.budgets[0].kind or ledgers.has_groups)
    if is_plain:
        items = _items_of_plain_controller(old)
    reader = OldLedgers(ledgers, items, "live")
    if old["decisions"] and not reader.rows:
        raise ValueError("its ledgers are missing")

    running: dict[Key, Episode] = {BY_DIGEST + key: one for key, one in reader.running().items()}
    for saved in old["episodes"]:
        episode = reader.episode([(_ONLY_LEDGER, saved["step"])])
        episode.parts["acted"] = saved["ledger"] == "allowed"
        episode.parts["concluded"], episode.parts["ended"] = not saved["open"], not saved["running"]
        if saved["running"]:
            running[saved["key"]] = episode
    unlabelled = []
    for saved in old["unlabelled"]:
        stakes = [(_ONLY_LEDGER, saved["step"])] if is_plain else saved["stakes"]
        ticket = SavedTicket.of(reader.ticket(saved["id"], stakes, kernels.EXPIRED))
        unlabelled.append(saved | {"ticket": ticket})
    if version == 1:
        ledgers.array["refusals_lost"] = old["decisions"] > 0
    else:
        _count_refusals(reader, old["refusals"])

    return old | {
        "budgets": budgets,
        "groups": [SavedGroup.of(ledgers, group) for group in ledgers.rows],
        "episodes": [SavedEpisode.of(episode) for episode in reader.episodes.values()],
        "running": [{"key": key, "id": episode.id} for key, episode in running.items()],
        "unlabelled": unlabelled,
    }


def _items_of_plain_controller(old: dict[str, Any]) -> dict[str, Any]:
    """With one budget and no audit, its ledger was the controller's own state."""
    tickets = [(0, {"decisions": [saved["id"] for saved in old["unlabelled"]]})]
    ledger = dict.fromkeys((*_OLD_FIELDS, "contradicted"), 0) | {"decisions": old["decisions"]}
    items = {f"worst/{_ONLY_LEDGER}/{one['step']}": one["worst"] for one in old["episodes"]}
    return items | {
        _ONLY_LEDGER: {**ledger, "group": None, "state": old["state"], "tickets": tickets}
    }


def _count_refusals(reader: OldLedgers, old: dict[str, Any]) -> None:
    array = reader.ledgers.array
    array["refusals_lost"] = not old["complete"]
    for key, count in old["counts"].items():
        array[reader.rows[key or _ONLY_LEDGER]].refused = count
    refused = {
        (reader.rows[key or _ONLY_LEDGER], step)
        for key, step, status in old["episodes"]
        if status in ("refused", "ended")
    }
    for episode in reader.episodes.values():
        for part in episode.parts:
            part.refused = (part.ledger, part.step) in refused
