"""A wrapper's controller, history and overseers in one file, as in docs/reference/formats.md.

A wrapper has one supervisor, or one for each of its agents. Its `save` and `load` hand them
to the functions here.
"""

import io
import os
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cco._checks import quote
from cco._control import saving as controllers
from cco._control.records import Count, Stored
from cco._files import MAX_JSON_BYTES, json_bytes, parse_json, replacing, reporting_damage
from cco._gym.history import History
from cco._gym.supervisor import Supervisor
from cco._states import State

KIND, VERSION = "cco.wrapper", 1
MAX_BYTES = 2**31  # unpacked

_HEADER = "wrapper.json"
_OTHER_COPIES = (
    ". Unless given, `pending` and `burst` follow the number of copies, or agents, that share it. "
    "To resume with another number, give the wrapper the saved budget in full."
)
# What zipfile and numpy raise at a file that is not what it says.
_UNREADABLE = (zipfile.BadZipFile, zlib.error, EOFError, MemoryError, RuntimeError, OSError)


class _SavedOverseer(Stored):
    name: str
    arrays: list[str] | None  # None if it keeps no state


class _SavedPart(Stored):
    """One supervisor."""

    action_space: str
    overseers: list[_SavedOverseer]
    episodes: Count
    turn: Count
    unfinished: list[Count]  # the decisions whose step was still running


class _Header(Stored):
    parts: list[_SavedPart]


class _Part(NamedTuple):
    saved: _SavedPart
    controller: controllers.ControllerState
    history: History
    states: list[State | None]


def save(supervisors: Sequence[Supervisor], path: str | os.PathLike[str]) -> None:
    path, parts, members = Path(path), [], dict[str, bytes]()
    for place, supervisor in enumerate(supervisors):
        states, (merged, rows, episodes) = supervisor.panel.states(), supervisor.history.state()
        with supervisor.client.saving() as (state, unfinished):
            members[f"{place}/controller.json"] = controllers.to_bytes(state, path)
        members[f"{place}/merged.npy"], members[f"{place}/rows.npy"] = _npy(merged), _npy(rows)
        overseers = []
        for at, ((name, *_), own) in enumerate(zip(supervisor.panel.layout(), states, strict=True)):
            overseers.append(_SavedOverseer(name=name, arrays=None if own is None else [*own]))
            for number, array in enumerate((own or {}).values()):
                members[f"{place}/overseers/{at}/{number}.npy"] = _npy(array)
        parts.append(
            _SavedPart(
                action_space=_outline(supervisor.space),
                overseers=overseers,
                episodes=episodes,
                turn=supervisor.turn,
                unfinished=unfinished,
            )
        )
    members[_HEADER] = json_bytes(path, KIND, VERSION, _Header(parts=parts).model_dump())
    _check_size(path, sum(map(len, members.values())))  # or it could not be read back
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, data in members.items():
            archive.writestr(name, data, zipfile.ZIP_DEFLATED, compresslevel=1)


def load(supervisors: Sequence[Supervisor], path: str | os.PathLike[str]) -> None:
    """Everything is read and checked before anything is changed."""
    members = _read_members(path := Path(path))
    header = parse_json(members[_HEADER], path, KIND, VERSION)
    with reporting_damage(path):
        saved = _Header.model_validate(header).parts
    with _reporting_mismatch(path):
        _check_same("number of agents", len(saved), len(supervisors))
    pairs = [
        (supervisor, _read_part(members, place, saved[place], supervisor.copies, path))
        for place, supervisor in enumerate(supervisors)
    ]
    with _reporting_mismatch(path), ExitStack() as undoing:
        for supervisor, part in pairs:
            _check_fit(supervisor, part)
            if _is_shared(supervisor, supervisors):
                supervisor.client.check_resumable(part.controller)
        for supervisor, part in pairs:
            undoing.enter_context(supervisor.panel.loading(part.states))
    for supervisor, part in pairs:
        is_shared = _is_shared(supervisor, supervisors)
        supervisor.client.resume(part.controller, part.saved.unfinished, is_shared)
        supervisor.history, supervisor.turn = part.history, part.saved.turn


def _read_members(path: Path) -> dict[str, bytes]:
    with path.open("rb") as file:
        _check_size(path, os.fstat(file.fileno()).st_size)
        if file.read(2) != b"PK":
            raise ValueError(
                f"{path} is not a {KIND} file. If it is a controller's, give the wrapper "
                "controller=cco.Controller.load(path)."
            )
        try:
            with zipfile.ZipFile(file) as archive:
                if _HEADER not in archive.namelist():
                    raise ValueError(f"{path} is not a {KIND} file: it lacks {_HEADER}")
                entries = archive.infolist()
                _check_size(path, sum(entry.file_size for entry in entries))
                return {entry.filename: _read(archive, entry, path) for entry in entries}
        except (*_UNREADABLE, UnicodeError) as error:
            raise ValueError(f"{path} is damaged: {error}") from None


def _read(archive: zipfile.ZipFile, entry: zipfile.ZipInfo, path: Path) -> bytes:
    if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise zipfile.BadZipFile(f"{quote(entry.filename)} is compressed by an unknown method")
    if entry.filename.endswith(".json"):
        _check_size(path, entry.file_size, MAX_JSON_BYTES)
    with archive.open(entry) as member:
        return member.read(entry.file_size + 1)  # to its end, where the checksum is tested


def _read_part(
    members: dict[str, bytes], place: int, saved: _SavedPart, copies: int, path: Path
) -> _Part:
    def array(name: str) -> Any:
        try:
            data = io.BytesIO(members[f"{place}/{name}.npy"])
            return np.lib.format.read_array(data, allow_pickle=False)
        except _UNREADABLE as error:
            raise ValueError(error) from None

    with reporting_damage(path):
        controller = members[f"{place}/controller.json"]
        history = History.restored(copies, array("merged"), array("rows"), saved.episodes)
        states = [
            None
            if overseer.arrays is None
            else {name: array(f"overseers/{at}/{n}") for n, name in enumerate(overseer.arrays)}
            for at, overseer in enumerate(saved.overseers)
        ]
    return _Part(saved, controllers.from_bytes(controller, path), history, states)


def _check_fit(supervisor: Supervisor, part: _Part) -> None:
    names = [name for name, *_ in supervisor.panel.layout()]
    _check_same("action space", part.saved.action_space, _outline(supervisor.space))
    _check_same("list of overseers", [overseer.name for overseer in part.saved.overseers], names)
    own, saved = supervisor.controller, part.controller
    hint = "" if saved.ledgers.budgets[0].pending == own.budget.pending else _OTHER_COPIES
    _check_same("budget", saved.ledgers.budgets, supervisor.client.ledgers.budgets, hint)
    _check_same("audit", saved.ledgers.audit, supervisor.client.ledgers.audit)
    _check_same("rule", saved.rule, own.rule)
    _check_same("penalty", saved.penalty, own.penalty)
    scores = saved.beliefs.panel.shape[1] if saved.beliefs else None
    _check_same("number of scores", scores, len(supervisor.names))


def _is_shared(supervisor: Supervisor, own: Sequence[Supervisor]) -> bool:
    """Whether another wrapper has its controller."""
    return supervisor.client.users > sum(one.controller is supervisor.controller for one in own)


def _check_same(what: str, saved: Any, own: Any, hint: str = "") -> None:
    if saved != own:
        if isinstance(saved, tuple) and len(saved) == len(own) == 1:
            saved, own = saved[0], own[0]
        raise ValueError(f"its {what} is {saved!s:.500}, and the wrapper's is {own!s:.500}{hint}")


@contextmanager
def _reporting_mismatch(path: Path) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{path} does not fit this wrapper: {error}") from error.__cause__


def _outline(space: Any) -> str:
    """Not its repr, which another release of Gymnasium may write differently."""
    sizes = np.ravel(space.n if hasattr(space, "n") else space.shape or ()).tolist()
    return f"{type(space).__name__}({', '.join(map(str, sizes))})"


def _npy(array: Any) -> bytes:
    np.lib.format.write_array(data := io.BytesIO(), array, allow_pickle=False)
    return data.getvalue()


def _check_size(path: Path, size: int, most: int | None = None) -> None:
    if size > (most := most or MAX_BYTES):
        raise ValueError(f"{path} holds {size:,} bytes, over the limit of {most:,}")
