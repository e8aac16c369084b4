"""A controller's state as versioned JSON. The format is described in docs/reference/formats.md."""

import math
import os
import zipfile
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from pydantic import FiniteFloat

from cco._checks import Key, number, quote, whole_number
from cco._control import kernels, old_formats
from cco._control.beliefs import Beliefs
from cco._control.budget import sized
from cco._control.decision import Cause, Decision, WrapperKey
from cco._control.kernels import COVARIANCE, LEARNED, SLOPES, Records
from cco._control.ledgers import Episode, Issuer, Ledgers
from cco._control.records import (
    PRICE,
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
from cco._control.rules import RULES, Penalty, Rule, kind_of, new_rule_state
from cco._files import json_bytes, parse_json, read_json, reporting_damage, typed, write_bytes

KIND, VERSION = "cco.controller", 4


class ControllerState(NamedTuple):
    ledgers: Ledgers
    rule: Rule
    penalty: Penalty
    rule_state: Records
    beliefs: Beliefs | None
    decisions: int
    unlabelled: list[Decision]


class _SavedDecision(Stored):
    ticket: SavedTicket
    issuer: str
    index: Count
    weight: FiniteFloat
    penalties: list[FiniteFloat | None]  # None is ∞
    risk: FiniteFloat | None  # None is NaN
    cause: str
    features: list[FiniteFloat] | None


class _RunningEpisode(Stored):
    key: Key
    id: Count


class _SavedModel(Stored):
    slopes: list[FiniteFloat]
    covariance: list[list[FiniteFloat]]


class _SavedProgress(Stored):
    origin: str
    decisions: Count
    rule_state: list[Progress]
    overseers: dict[str, list[FiniteFloat]] | None
    model: _SavedModel | None
    groups: list[SavedGroup]
    prices: list[Progress] | None  # for each ledger of `groups`; None to start afresh
    episodes: list[SavedEpisode]
    running: list[_RunningEpisode]
    unlabelled: list[_SavedDecision]


def save(state: ControllerState, path: str | os.PathLike[str]) -> None:
    write_bytes(Path(path), to_bytes(state, Path(path)))


def load(path: str | os.PathLike[str]) -> ControllerState:
    if zipfile.is_zipfile(path):
        raise ValueError(
            f"{path} is not a {KIND} file. If a wrapper saved it, build that wrapper as before and "
            "call its load(path)."
        )
    return _restored(read_json(Path(path), KIND, VERSION, old_formats.upgraded_controller), path)


def from_bytes(data: bytes, path: Path) -> ControllerState:
    return _restored(parse_json(data, path, KIND, VERSION, old_formats.upgraded_controller), path)


def to_bytes(state: ControllerState, path: Path) -> bytes:
    ledgers, overseers, model = state.ledgers, None, None
    if state.beliefs:
        panel, rows = (array.tolist() for array in state.beliefs)
        overseers = dict(zip(LEARNED, panel, strict=False))
        model = _SavedModel(slopes=rows[SLOPES], covariance=rows[COVARIANCE:])
    episodes = {*ledgers.running.values(), *(one._ticket.episode for one in state.unlabelled)}
    progress = _SavedProgress(
        origin=ledgers.issuer.origin,
        decisions=state.decisions,
        rule_state=RULE.save(state.rule_state),
        overseers=overseers,
        model=model,
        groups=[SavedGroup.of(ledgers, group) for group in ledgers.rows],
        prices=PRICE.save(ledgers.array[: sum(map(len, ledgers.rows.values()))]),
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
    return json_bytes(path, KIND, VERSION, settings | progress.model_dump())


def _restored(saved: dict[str, Any], path: str | os.PathLike[str]) -> ControllerState:
    with reporting_damage(Path(path)):
        if (name := saved["rule"]["name"]) not in RULES:
            raise ValueError(f"there is no rule called {quote(name)}")
        rule, penalty = typed(RULES[name], saved["rule"]), typed(Penalty, saved["penalty"])
        audit, progress = read_audit(saved["audit"]), _SavedProgress.model_validate(saved)
        budgets = [sized(read_budget(budget), audit=audit) for budget in saved["budgets"]]
        ledgers, episodes = _restored_ledgers(Ledgers(budgets, audit, rule), progress)
        rule_state, beliefs = new_rule_state(rule), _restored_beliefs(rule, penalty, progress)
        RULE.restore(rule_state, progress.rule_state)
        unlabelled = [_restored_decision(one, ledgers, episodes) for one in progress.unlabelled]
        _check_decisions(unlabelled, ledgers, progress.decisions, beliefs)
        if unknown := ledgers.rows.keys() - {saved.group for saved in progress.groups}:
            raise ValueError(f"the ledgers of the group {quote(unknown.pop())} are missing")
    learned = rule, penalty, rule_state, beliefs
    return ControllerState(ledgers, *learned, progress.decisions, unlabelled)


def _saved_decision(decision: Decision) -> _SavedDecision:
    ticket = decision._ticket
    return _SavedDecision(
        ticket=SavedTicket.of(ticket),
        issuer=ticket.issuer.instance,
        index=decision.index,
        weight=decision.weight,
        penalties=[p if p < math.inf else None for p in decision.penalties.tolist()],
        risk=None if math.isnan(decision.risk) else decision.risk,
        cause=decision.cause.value,
        features=None if ticket.features is None else ticket.features.tolist(),
    )


def _restored_beliefs(rule: Rule, penalty: Penalty, saved: _SavedProgress) -> Beliefs | None:
    if saved.overseers is None:
        return None
    weights = [number("weight", weight, 0) for weight in saved.overseers["weight"]]
    panel, model = beliefs = Beliefs.first(rule, penalty, len(weights), weights)
    for row, name in enumerate(LEARNED):
        if len(values := saved.overseers[name]) != len(weights):
            raise ValueError(f"{name} has {len(values)} entries, not {len(weights)}")
        panel[row] = [number(name, value, 0) for value in values]
    if saved.model is not None:
        rows, size = [saved.model.slopes, *saved.model.covariance], model.shape[1]
        if [len(row) for row in rows] != [size] * (size + 1):
            raise ValueError(f"the risk model does not have {size} features")
        model[[SLOPES, *range(COVARIANCE, len(model))]] = rows
    return beliefs


def _restored_ledgers(
    ledgers: Ledgers, saved: _SavedProgress
) -> tuple[Ledgers, dict[int, Episode]]:
    if None not in [group.group for group in saved.groups]:
        raise ValueError("its ledgers are missing")
    ledgers.issuer = Issuer(saved.origin, ledgers.issuer.instance)
    for group in saved.groups:
        group.restore(ledgers)
    if saved.prices is not None:
        PRICE.restore(ledgers.array[: sum(map(len, ledgers.rows.values()))], saved.prices)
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
    risk = math.nan if saved.risk is None else saved.risk
    decision = Decision(ticket, index, saved.weight, penalties, risk, Cause(saved.cause))
    vars(decision)["audited"] = ledgers.audit is not None
    return decision


def _check_decisions(
    unlabelled: list[Decision], ledgers: Ledgers, made: int, beliefs: Beliefs | None
) -> None:
    seen: set[Any] = set()
    for decision in unlabelled:
        if whole_number("id", decision.id, 0, made - 1) in seen:
            raise ValueError(f"decision {decision.id} is listed twice")
        seen.add(decision.id)
        features = decision._ticket.features
        if features is not None and (beliefs is None or len(features) != beliefs.model.shape[1]):
            raise ValueError(f"the features of decision {decision.id} do not fit the overseers")
    if len(unlabelled) > ledgers.array["unlabelled"].sum():
        raise ValueError("it lists decisions that no ledger waits for")
