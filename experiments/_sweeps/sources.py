"""The code and data that a sweep's results come from, and whether any of it has changed."""

import hashlib
import importlib.metadata
import os
import re
import stat
import sys
from collections.abc import Iterable, Iterator
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym

from cco._secrets import masked
from cco._simulators import layers
from cco.experiments._parsing import key_and_value
from cco.experiments._runs.settings import secrets_among
from cco.experiments._sweeps import imports
from cco.experiments._sweeps.file_use import FileUse
from cco.experiments._sweeps.fingerprint import Fingerprints
from cco.experiments._sweeps.trials import SweepPlan

MAX_FILES = 100_000  # in one folder and those below it
MAX_HASHED_BYTES = 2**28  # a larger file is known by its size and time

DEFINITION, MISSING = "environment's definition", "missing"
STREAM, TOO_LARGE, EDITED = "is a stream", "holds too many files", "changed while the sweep ran"
_NEVER_THE_SAME = (STREAM, TOO_LARGE, EDITED)

Digests = dict[str, str | list[str]]  # by "KIND NAME"; a folder has its list of names

_MODULE = re.compile(r"([^\W\d][\w.]*):\S+$")
_digest_at_import: dict[str, tuple[object, str]] = {}


class Definition(NamedTuple):
    """An environment's classes and entry point, and the options that it was registered with."""

    makers: list[Any]
    options: list[Any]


class Sources:
    """`digests` are as they were at the start. `outputs` are files that the sweep itself writes.

    `own` says whether the user gave any code or data at all.
    """

    def __init__(self, plan: SweepPlan, definition: Definition, results: Iterable[Path]) -> None:
        self._results = [Path(os.path.abspath(path)) for path in results]
        self.outputs = {_short(part) for path in self._results for part in (path, *path.parents)}
        self.digests: Digests = {}
        prints = Fingerprints()
        prints.of([plan.objects, plan.adversaries])
        self._definition = prints.of(definition)
        named = _named_modules(plan, definition)
        installed = {name.partition(".")[0] for name in named} - {"cco", "gymnasium"}
        modules, libraries, texts = imports.follow(named | prints.modules, installed)
        self._add(f"module {name}" for name in modules)
        for path in _paths(plan):
            self._add_tree(os.path.expanduser(path))
        has_objects = any(not isinstance(value, int | float) for value in plan.objects.values())
        self.own = has_objects or any(digest != MISSING for digest in self.digests.values())
        self._add([DEFINITION, *(f"package {name}" for name in libraries)])
        # Code that was imported earlier, or is not Python, may have read a file that it names.
        beside = {"", *(os.path.dirname(imports.source_of(name) or "") for name in modules)}
        mentioned = (os.path.join(at, text) for text in texts | prints.texts for at in beside)
        self._add(self._keys(filter(os.path.isfile, mentioned)))

    def note(self, use: FileUse) -> None:
        """Take in what the user's code was seen to do."""
        self.outputs.update(map(_short, use.written))
        self._add(self._keys(use.read))
        for path in map(_short, use.written - use.read.keys()):
            self.digests.pop(f"file {path}", None)
        # What it both reads and writes must be found as the sweep left it.
        self.digests |= {key: self._now(key) for key in self._keys(use.written & use.read.keys())}
        self.digests |= dict.fromkeys(self._keys(use.edited), EDITED)

    def mark_edits(self) -> None:
        """For good, so that undoing an edit cannot hide the cells that ran with it."""
        for key, why in list(self._changes(self.digests)):
            kind, _, name = key.partition(" ")
            # Other workers may be writing their outputs, and adding them to folders, meanwhile.
            if kind != "folder" and name not in self.outputs and why not in _NEVER_THE_SAME:
                self.digests[key] = EDITED

    def resume(self, digests: Digests, outputs: Iterable[str]) -> list[tuple[str, str]]:
        """Carry on from an earlier record, and give what has changed since."""
        # Making the environment, a moment ago, may have written to a file again.
        before = {k: v for k, v in digests.items() if k.removeprefix("file ") not in self.outputs}
        self.outputs.update(outputs)
        for path in self.outputs:
            if f"file {path}" not in digests:
                self.digests.pop(f"file {path}", None)
        self.digests |= before
        return list(self._changes(before))

    def _changes(self, before: Digests) -> Iterator[tuple[str, str]]:
        """Each source that cannot be shown to be as it was, and why."""
        for key, then in before.items():
            now = self._now(key)
            if isinstance(then, list) and isinstance(now, list):
                folder = key.partition(" ")[2]
                names = {_short(os.path.join(folder, name)) for name in set(then) ^ set(now)}
                now = now if names - self.outputs else then
            if then in _NEVER_THE_SAME or now in _NEVER_THE_SAME:
                yield key, str(then if then in _NEVER_THE_SAME else now)
            elif now != then:
                yield key, "has changed"

    def _add(self, keys: Iterable[str]) -> None:
        self.digests |= {key: self._now(key) for key in sorted(keys) if key not in self.digests}

    def _keys(self, paths: Iterable[str]) -> Iterator[str]:
        script = getattr(sys.modules.get("__main__"), "__file__", None) or os.devnull
        for path in map(os.path.abspath, paths):
            is_result = any(map(Path(path).is_relative_to, self._results))
            if path != os.path.abspath(script) and not is_result:
                yield f"{'folder' if os.path.isdir(path) else 'file'} {_short(path)}"

    def _add_tree(self, top: str) -> None:
        paths = [top]  # even if it is missing, since it may appear
        for folder, folders, files in os.walk(top, followlinks=True):
            folders[:] = filter(_is_content, folders)
            paths += [os.path.join(folder, name) for name in filter(_is_content, folders + files)]
            if len(paths) > MAX_FILES:
                self.digests[f"folder {_short(top)}"] = TOO_LARGE
                return
        self._add(self._keys(paths))

    def _now(self, key: str) -> str | list[str]:
        kind, _, name = key.partition(" ")
        try:
            match kind:
                case "module":
                    return _of_module(name)
                case "package":
                    return " ".join(map(importlib.metadata.version, _distributions().get(name, ())))
                case "folder":
                    return sorted(filter(_is_content, os.listdir(name)))
                case "file":
                    return _of_file(name)
        except (OSError, ValueError, importlib.metadata.PackageNotFoundError):
            return MISSING
        return self._definition


def definition_of(env: gym.Env[Any, Any]) -> Definition:
    spec = gym.registry.get(getattr(env.unwrapped.spec, "id", ""))
    makers = [type(layer) for layer in layers(env)] + ([spec.entry_point] if spec else [])
    options = [spec.kwargs, spec.max_episode_steps, spec.additional_wrappers] if spec else []
    return Definition([_named_if_in_a_file(maker) for maker in makers], options)


def _named_if_in_a_file(maker: Any) -> Any:
    """The file then stands for it: what its module has counted or cached so far is no change."""
    module, name = getattr(maker, "__module__", "__main__"), getattr(maker, "__qualname__", "<")
    in_a_file = module != "__main__" and "<" not in name and imports.source_of(module)
    return f"{module}:{name}" if in_a_file else maker


def _named_modules(plan: SweepPlan, definition: Definition) -> set[str]:
    """From each `module:name` and `package:ID`."""
    s = plan.settings
    words = [s.env, s.violation, s.baseline, s.agent, *s.overseers, *plan.adversaries]
    matches = (_MODULE.match(word) for word in words + definition.makers if isinstance(word, str))
    return {match[1].removesuffix(".py") for match in matches if match}


def _paths(plan: SweepPlan) -> Iterator[str]:
    """Every string in the options that could name a file or a folder, and is no secret."""
    s, secrets = plan.settings, secrets_among(plan.settings.env_options)
    waiting = [s.data, *(key_and_value("--env-option", option)[1] for option in s.env_options)]
    for option in (s.agent or "", *s.overseers):  # a model's folder, as in "judge=MODEL: RUBRIC"
        waiting.append(option.partition("=")[2].partition(": ")[0])
    while waiting:
        if isinstance(value := waiting.pop(), list | dict):
            waiting += value.values() if isinstance(value, dict) else value
        elif isinstance(value, str) and value:
            is_secret = masked(value, secrets) != value
            if not is_secret or os.path.exists(os.path.expanduser(value)):
                yield value


def _of_module(name: str) -> str:
    """Python goes on running a module as it was imported, so that version counts too."""
    digest = _of_file(str(imports.source_of(name) or ""))
    if name not in sys.modules:
        return digest
    spec = imports.find(name)  # a new one after each import or reload
    if _digest_at_import.get(name, (None,))[0] is not spec:
        _digest_at_import[name] = spec, digest
    imported = _digest_at_import[name][1]
    return digest if imported == digest else f"{digest}, but imported as {imported}"


def _of_file(path: str) -> str:
    status = os.stat(path)
    if stat.S_ISFIFO(status.st_mode) or stat.S_ISSOCK(status.st_mode):
        return STREAM  # reading it would use it up
    if not stat.S_ISREG(status.st_mode):
        return "a device"
    if status.st_size > MAX_HASHED_BYTES:
        return f"{status.st_size} bytes at {status.st_mtime_ns}"
    version = status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return _hashed(os.path.abspath(path), version)


@lru_cache(maxsize=2 * MAX_FILES)
def _hashed(path: str, version: tuple[int, ...]) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


_distributions = cache(importlib.metadata.packages_distributions)


def _is_content(name: str) -> bool:
    return not name.startswith(".") and name != "__pycache__"


def _short(path: str | Path) -> str:
    """Relative if it is in the working folder, so that a project may be moved or copied."""
    whole = Path(os.path.abspath(path))
    return str(whole.relative_to(Path.cwd()) if whole.is_relative_to(Path.cwd()) else whole)
