"""A controller's state as versioned JSON. The format is described in docs/formats.md."""

import math
import os
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from pydantic import FiniteFloat

from cco._checks import Floats, Key, number, quote, whole_number
from cco._control import kernels, old_formats
from cco._control.budget import sized
from cco._control.decision import Cause, Decision, WrapperKey
from cco._control.kernels import LEARNED, Records
from cco._control.ledgers import Episode, Issuer, Ledgers
from cco._control.records import (
    RULE,
    Count,
    Progress,
    SavedEpisode,
    SavedGroup,
    SavedTicket,
    Stored,
    read_audit,
    read_budget,
    saved_settings,
)
from cco._control.rules import RULES, Penalty, Rule, kind_of, new_panel, new_rule_state
from cco._files import read_json, reporting_damage, typed, write_json

KIND, VERSION = "cco.controller", 3


class ControllerState(NamedTuple):
    ledgers: Ledgers
    rule: Rule
    penalty: Penalty
    rule_state: Records
    panel: Floats | None
    decisions: int
    unlabelled: list[Decision]


class _SavedDecision(Stored):
    ticket: SavedTicket
    issuer: str
    index: Count
    weight: FiniteFloat
    penalties: list[FiniteFloat | None]  # None is ∞
    cause: str
    features: list[FiniteFloat] | None


class _RunningEpisode(Stored):
    key: Key
    id: Count


class _SavedProgress(Stored):
    origin: str
    decisions: Count
    rule_state: list[Progress]
    overseers: dict[str, list[FiniteFloat]] | None
    groups: list[SavedGroup]
    episodes: list[SavedEpisode]
    running: list[_RunningEpisode]
    unlabelled: list[_SavedDecision]


def save(state: ControllerState, path: str | os.PathLike[str]) -> None:
    ledgers, panel = state.ledgers, state.panel
    episodes = {*ledgers.running.values(), *(one._ticket.episode for one in state.unlabelled)}
    progress = _SavedProgress(
        origin=ledgers.issuer.origin,
        decisions=state.decisions,
        rule_state=RULE.save(state.rule_state),
        overseers=None if panel is None else dict(zip(LEARNED, panel.tolist(), strict=False)),
        groups=[SavedGroup.of(ledgers, group) for group in ledgers.rows],
        episodes=[
            SavedEpisode.of(episode)
            for episode in sorted(episodes, key=lambda episode: episode.id)
            if ledgers.has_episodes
        ],
        running=[
            _RunningEpisode(key=key, id=episode.id)
            for key, episode in ledgers.running.items()
            if not isinstance(key, WrapperKey)
        ],
        unlabelled=[_saved_decision(decision) for decision in state.unlabelled],
    )
    settings = saved_settings(ledgers.budgets, ledgers.audit)
    settings["rule"] = {"name": kind_of(state.rule), **asdict(state.rule)}
    settings["penalty"] = asdict(state.penalty)
    write_json(Path(path), KIND, VERSION, settings | progress.model_dump())


def load(path: str | os.PathLike[str]) -> ControllerState:
    saved = read_json(Path(path), KIND, VERSION, upgrade=old_formats.upgraded_controller)
    with reporting_damage(Path(path)):
        if (name := saved["rule"]["name"]) not in RULES:
            raise ValueError(f"there is no rule called {quote(name)}")
        rule, penalty = typed(RULES[name], saved["rule"]), typed(Penalty, saved["penalty"])
        audit, progress = read_audit(saved["audit"]), _SavedProgress.model_validate(saved)
        budgets = [sized(read_budget(budget), audit=audit) for budget in saved["budgets"]]
        ledgers, episodes = _restored_ledgers(Ledgers(budgets, audit, rule), progress)
        rule_state, panel = new_rule_state(rule, penalty, budgets[0]), None
        RULE.restore(rule_state, progress.rule_state)
        if progress.overseers is not None:
            panel = new_panel(penalty, len(progress.overseers["scale"]))
            for row, name in enumerate(LEARNED):
                values, least = progress.overseers[name], -math.inf if name == "slope" else 0
                if len(values) != panel.shape[1]:
                    raise ValueError(f"{name} has {len(values)} entries, not {panel.shape[1]}")
                panel[row] = [number(name, value, least) for value in values]
        unlabelled = [_restored_decision(one, ledgers, episodes) for one in progress.unlabelled]
        _check_decisions(unlabelled, ledgers, progress.decisions, panel)
        if unknown := ledgers.rows.keys() - {saved.group for saved in progress.groups}:
            raise ValueError(f"the ledgers of the group {quote(unknown.pop())} are missing")
    learned = rule, penalty, rule_state, panel
    return ControllerState(ledgers, *learned, progress.decisions, unlabelled)


def _saved_decision(decision: Decision) -> _SavedDecision:
    ticket = decision._ticket
    return _SavedDecision(
        ticket=SavedTicket.of(ticket),
        issuer=ticket.issuer.instance,
        index=decision.index,
        weight=decision.weight,
        penalties=[p if p < math.inf else None for p in decision.penalties.tolist()],
        cause=decision.cause.value,
        features=None if ticket.features is None else ticket.features.tolist(),
    )


def _restored_ledgers(
    ledgers: Ledgers, saved: _SavedProgress
) -> tuple[Ledgers, dict[int, Episode]]:
    if None not in [group.group for group in saved.groups]:
        raise ValueError("its ledgers are missing")
    ledgers.issuer = Issuer(saved.origin, ledgers.issuer.instance)
    for group in saved.groups:
        group.restore(ledgers)
    episodes = {episode.id: episode.restore(ledgers) for episode in saved.episodes}
    ledgers.resume({running.key: episodes[running.id] for running in saved.running})
    for id in episodes.keys() - {running.id for running in saved.running}:
        kernels.end_episode(ledgers.array, episodes[id].parts)  # a wrapper's, or it had ended
    ledgers.alarm = bool(ledgers.array["alarm"].any())
    return ledgers, episodes


def _restored_decision(
    saved: _SavedDecision, ledgers: Ledgers, episodes: dict[int, Episode]
) -> Decision:
    episode = episodes[saved.ticket.episode] if ledgers.has_episodes else None
    ticket = saved.ticket.restore(ledgers, episode)
    ticket.issuer = Issuer(ledgers.issuer.origin, saved.issuer)
    ticket.features = None if saved.features is None else np.array(saved.features)
    penalties = np.array([math.inf if p is None else p for p in saved.penalties])
    index = whole_number("index", saved.index, 0, len(penalties) - 1)
    decision = Decision(ticket, index, saved.weight, penalties, Cause(saved.cause))
    vars(decision)["audited"] = ledgers.audit is not None
    return decision


def _check_decisions(
    unlabelled: list[Decision], ledgers: Ledgers, made: int, panel: Floats | None
) -> None:
    seen: set[Any] = set()
    for decision in unlabelled:
        if whole_number("id", decision.id, 0, made - 1) in seen:
            raise ValueError(f"decision {decision.id} is listed twice")
        seen.add(decision.id)
        features = decision._ticket.features
        if features is not None and (panel is None or len(features) != panel.shape[1] + 1):
            raise ValueError(f"the features of decision {decision.id} do not fit the overseers")
    if len(unlabelled) > ledgers.array["unlabelled"].sum():
        raise ValueError("it lists decisions that no ledger waits for")
