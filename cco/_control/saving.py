"""A controller's state as versioned JSON. The format is described in docs/formats.md."""

import math
import os
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from cco._checks import Floats, number, quote, whole_number
from cco._control.accounts import read_item
from cco._control.accounts_book import AccountsBook
from cco._control.audit import Audit
from cco._control.books import Book, EpisodeBook
from cco._control.budget import Budget
from cco._control.decision import CAUSES, Cause, Decision, Episode, Receipt, WrapperKey, checked_key
from cco._control.kernels import ALLOWED, LEARNED, UNIT, to_units
from cco._control.refusals import ONLY_LEDGER, Refusals
from cco._control.rules import RULES, Penalty, kind_of
from cco._control.shelf import saved_form
from cco._control.state import new_panel, progress_of, restore_progress
from cco._files import read_json, reporting_damage, typed, write_json

if TYPE_CHECKING:
    from cco._control.controller import Controller

Loaded = TypeVar("Loaded", bound="Controller")

KIND, VERSION = "cco.controller", 2


def save(controller: "Controller", path: str | os.PathLike[str]) -> None:
    book, panel = controller._book, controller._panel
    content = {
        "budget": asdict(controller.budget),
        "other_budgets": [asdict(budget) for budget in controller._budgets[1:]],
        "audit": controller._audit and asdict(controller._audit),
        "rule": {"name": kind_of(controller.rule), **asdict(controller.rule)},
        "penalty": asdict(controller.penalty),
        "origin": book.origin,
        "decisions": book.decisions,
        "state": progress_of(book.state),
        "overseers": None if panel is None else dict(zip(LEARNED, panel.tolist(), strict=False)),
        "episodes": _episodes(book) if isinstance(book, EpisodeBook) else [],
        "ledgers": _ledgers(book) if isinstance(book, AccountsBook) else {},
        "refusals": book.refusals.saved(),
        "unlabelled": [
            {
                "id": decision.id,
                "issuer": decision._receipt.issuer,
                "step": decision._receipt.step,
                "index": decision.index,
                "weight": decision.weight,
                "penalties": [p if p < math.inf else None for p in decision.penalties.tolist()],
                "cause": decision.cause,
                "lesson": None if (c := decision._receipt.lesson) is None else c.tolist(),
                "stakes": decision._receipt.stakes,
            }
            for decision in book.awaiting()
        ],
    }
    write_json(Path(path), KIND, VERSION, content)


def load(cls: type[Loaded], path: str | os.PathLike[str]) -> Loaded:
    saved = _read(Path(path))
    with reporting_damage(Path(path)):
        if (rule_name := saved["rule"].pop("name")) not in RULES:
            raise ValueError(f"there is no rule called {quote(rule_name)}")
        controller = cls(
            [typed(Budget, budget) for budget in (saved["budget"], *saved["other_budgets"])],
            audit=None if saved["audit"] is None else typed(Audit, saved["audit"]),
            rule=typed(RULES[rule_name], saved["rule"]),
            penalty=typed(Penalty, saved["penalty"]),
        )
        overseers = 0
        if saved["overseers"] is not None:
            overseers = len(saved["overseers"]["scale"])
            controller._panel = new_panel(controller.penalty, overseers)
            for row, name in enumerate(LEARNED):
                controller._panel[row] = _each(name, saved["overseers"][name], overseers)
        book = controller._book
        restore_progress(book.state, saved["state"])
        book.origin = str(saved["origin"])
        book.decisions = whole_number("decisions", saved["decisions"])
        book.steps = int(book.state[0].steps)
        if isinstance(book, EpisodeBook):
            _restore_episodes(book, saved["episodes"])
        if isinstance(book, AccountsBook):
            _restore_ledgers(book, saved["ledgers"])
        _restore_decisions(book, saved["unlabelled"], overseers)
        book.refusals = Refusals.read(saved["refusals"], book.steps)
        if isinstance(book, EpisodeBook):
            ended = [episode for episode in book.open.values() if not episode.running]
            for episode in ended:
                book.close_if_done(episode)
            book.refusals.end([(ONLY_LEDGER, e.step) for e in ended], book.unlabelled.values())
    return controller


def _read(path: Path) -> dict[str, Any]:
    """The content, in the present version. Version 1 did not count refusals."""
    with suppress(ValueError):  # any fault other than its version is raised again below
        saved = read_json(path, KIND, 1)
        return saved | {"refusals": Refusals(complete=saved.get("decisions") == 0).saved()}
    return read_json(path, KIND, VERSION)


def _episodes(book: EpisodeBook) -> list[dict[str, Any]]:
    keys = {e.step: key for key, e in book.running.items() if not isinstance(key, WrapperKey)}
    episodes = {step: book.running[key] for step, key in keys.items()} | book.open
    return [
        {
            "step": step,
            "key": keys.get(step),
            "ledger": CAUSES[episode.ledger],
            "worst": episode.worst,
            "running": step in keys,
            "open": step in book.open,
        }
        for step, episode in sorted(episodes.items())
    ]


def _restore_episodes(book: EpisodeBook, entries: list[dict[str, Any]]) -> None:
    for entry in entries:
        episode = Episode(
            step=whole_number("step", entry["step"], 1, book.steps),
            ledger=CAUSES.index(Cause(entry["ledger"])),
            worst=number("worst", entry["worst"], 0, 1),
            running=_flag("running", entry["running"]),
        )
        if episode.running:
            book.running[checked_key(entry["key"])] = episode
        if _flag("open", entry["open"]):
            book.open[episode.step] = episode
            if episode.ledger == ALLOWED:
                book.state[0].reserved += UNIT - to_units(episode.worst)


def _ledgers(book: AccountsBook) -> dict[str, Any]:
    return {key: saved_form(item) for key, item in book.shelf.items.items()}


def _restore_ledgers(book: AccountsBook, saved: dict[str, Any]) -> None:
    for key, item in saved.items():
        book.shelf.put(key, read_item(key, item))
    if book.decisions and not book.accounts.has_begun(book.shelf):
        raise ValueError("its ledgers are missing")


def _restore_decisions(book: Book, entries: list[dict[str, Any]], overseers: int) -> None:
    for entry in entries:
        step = whole_number("step", entry["step"], 1, book.steps)
        receipt = Receipt(book.origin, str(entry["issuer"]), step, False)
        if entry["lesson"] is not None:
            receipt.lesson = _each("lesson", entry["lesson"], overseers + 1)
        penalties = [math.inf if p is None else number("penalties", p) for p in entry["penalties"]]
        decision = Decision(
            whole_number("id", entry["id"], 0, book.decisions - 1),
            whole_number("index", entry["index"], 0, len(penalties) - 1),
            number("weight", entry["weight"]),
            np.array(penalties),
            Cause(entry["cause"]),
            receipt,
        )
        if book.unlabelled.setdefault(decision.id, decision) is not decision:
            raise ValueError(f"decision {decision.id} is listed twice")
        if isinstance(book, EpisodeBook):
            receipt.episode = book.open[receipt.step]
            receipt.episode.unlabelled += 1
        elif isinstance(book, AccountsBook):
            receipt.stakes = [(key, whole_number("step", at)) for key, at in entry["stakes"]]
            vars(decision)["audited"] = book.audit is not None
        else:
            book.state[0].reserved += UNIT


def _each(name: str, values: list[Any], count: int) -> Floats:
    if len(values) != count:
        raise ValueError(f"{name} has {len(values)} entries, not {count}")
    return np.array(
        [number(name, v, -math.inf if name in ("slope", "lesson") else 0) for v in values]
    )


def _flag(name: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise ValueError(f"{name} must be true or false, got {quote(value)}")
    return value
