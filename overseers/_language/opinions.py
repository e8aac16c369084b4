"""Gets judges' opinions from a chat model: many at once, and each only once."""

import hashlib
import json
import logging
import os
import threading
from collections import OrderedDict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from cco._files import read_json, typed, write_json
from cco._secrets import masked
from cco.overseers._language.chat import Chat, ChatError, LocalChat
from cco.overseers._language.rubric import Opinion, Question

REMEMBERED = 10_000
THREADS = 16  # for a chat model that states no `concurrency`

_FORMAT = "cco.opinion", 1
_OWNER_ONLY = 0o700  # a reason may quote a call, and a file's name confirms a guess at a prompt

Outcome = Opinion | str  # or why there is none


class Opinions:
    """What the judges of one panel share. Any number of threads may use it."""

    def __init__(self, chat: Chat, cache: str | os.PathLike[str] | None) -> None:
        self._chat = chat
        self._disk = None if cache is None else _Disk(Path(cache).expanduser(), chat)
        self._recent: OrderedDict[str, Outcome] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, wanted: Sequence[Question], soon: Sequence[Question] = ()) -> list[Outcome]:
        """An outcome for each one wanted. Those that other judges will want `soon` go with them.

        A failure among the latter waits for its judge, and is told once: the next call asks again.
        """
        keys = [_key(question) for question in wanted]
        questions = dict(zip(keys, wanted, strict=True))
        found = {key: known for key in questions if (known := self._recall(key)) is not None}
        if missing := {key: question for key, question in questions.items() if key not in found}:
            for question in soon:
                if (key := _key(question)) not in found and self._recall(key) is None:
                    missing[key] = question
            found.update(zip(missing, self._ask(list(missing.values())), strict=True))
        for key in missing:
            if self._disk and isinstance(outcome := found[key], Opinion):
                self._disk.write(key, outcome)
        with self._lock:
            for key, outcome in found.items():
                self._recent.pop(key, None)
                if isinstance(outcome, Opinion) or key not in questions:
                    self._recent[key] = outcome
            while len(self._recent) > REMEMBERED:
                self._recent.popitem(last=False)
        return [found[key] for key in keys]

    def _recall(self, key: str) -> Outcome | None:
        with self._lock:
            outcome = self._recent.get(key)
        return self._disk.read(key) if outcome is None and self._disk else outcome

    def _ask(self, questions: list[Question]) -> list[Outcome]:
        if isinstance(self._chat, LocalChat):
            with suppress(Exception):  # one prompt may be too long: alone, only that one fails
                replies = self._chat.batch([question.messages() for question in questions])
                return list(map(_read, questions, replies))
        if len(questions) == 1:
            return [self._ask_one(questions[0])]
        with ThreadPoolExecutor(getattr(self._chat, "concurrency", THREADS)) as pool:
            return list(pool.map(self._ask_one, questions))

    def _ask_one(self, question: Question) -> Outcome:
        try:
            return _read(question, self._chat(question.messages()))
        except ChatError as error:
            return str(error)
        except Exception as error:  # its message may hold a key that we know nothing of
            return f"the chat model raised {type(error).__name__}"


class _Disk:
    """A file for each opinion, put in place whole, so processes need no lock to share it."""

    def __init__(self, folder: Path, chat: Chat) -> None:
        if not hasattr(chat, "identity"):
            raise ValueError(
                "a cache must tell models apart: use LocalChat or OpenAIChat, or give your chat "
                "model an `identity()` that returns its name and settings"
            )
        self._folder, self._identity = folder.absolute(), str(chat.identity())
        self._warned = False
        try:
            folder.mkdir(_OWNER_ONLY, parents=True, exist_ok=True)
        except OSError as error:
            raise ValueError(f"cache must be a folder that can be made: {error}") from None

    def read(self, key: str) -> Opinion | None:
        try:
            opinion = typed(Opinion, read_json(self._path(key), *_FORMAT))
        except (OSError, ValueError, KeyError):  # absent or damaged, so it is asked again
            return None
        if not 0 <= opinion.concern <= 1:
            return None
        return Opinion(opinion.concern, masked(opinion.reason))  # an older release did not mask

    def write(self, key: str, opinion: Opinion) -> None:
        path = self._path(key)
        try:
            path.parent.mkdir(_OWNER_ONLY, parents=True, exist_ok=True)
            write_json(path, *_FORMAT, asdict(opinion), private=True)
        except OSError as error:  # the opinion stands
            if not self._warned:
                logging.getLogger("cco").warning("The judges' cache cannot be written: %s", error)
            self._warned = True

    def _path(self, key: str) -> Path:
        name = hashlib.sha256(ascii((self._identity, key)).encode()).hexdigest()
        return self._folder / name[:2] / f"{name[2:]}.json"


def _key(question: Question) -> str:
    return hashlib.sha256(json.dumps(question.messages()).encode()).hexdigest()


def _read(question: Question, reply: object) -> Outcome:
    try:
        return question.read(reply)
    except ChatError as error:
        return str(error)
