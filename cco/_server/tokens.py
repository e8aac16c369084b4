"""The service's bearer tokens: from the environment, or made once and kept in a file."""

import hashlib
import hmac
import os
import re
import secrets
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from cco._files import read_json, write_json
from cco._gate.verdict import MAX_REVIEWER

Role = Literal["agent", "reviewer", "metrics"]

AGENT_TOKEN, REVIEWER_TOKEN = "CCO_AGENT_TOKEN", "CCO_REVIEWER_TOKEN"
NAMED_TOKENS, METRICS_TOKEN = "CCO_REVIEWER_TOKENS", "CCO_METRICS_TOKEN"
WEBHOOK_SECRET = "CCO_WEBHOOK_SECRET"

_KIND, _VERSION = "cco.tokens", 1
_MADE = (AGENT_TOKEN, REVIEWER_TOKEN, WEBHOOK_SECRET)
_SHORTEST, _SHORTEST_EXPOSED, _FEWEST_DIFFERENT = 8, 20, 8
_GUESSED_FIRST = ("password", "changeme", "change-me", "12345678")


@dataclass(frozen=True)
class Caller:
    role: Role
    name: str | None = None  # of a reviewer who has a token of their own


class Tokens:
    """Who holds which token. It keeps digests, whose comparison does not even reveal a length."""

    def __init__(
        self,
        agent: str,
        reviewer: str | None,
        named: Mapping[str, str] | None = None,
        metrics: str | None = None,
    ) -> None:
        self.names = frozenset(named or ())
        given = [(agent, Caller("agent")), (reviewer, Caller("reviewer"))]
        given += [(metrics, Caller("metrics"))]
        given += [(token, Caller("reviewer", name)) for name, token in (named or {}).items()]
        self._callers = [(_digest(token), caller) for token, caller in given if token]

    def caller(self, token: str) -> Caller | None:
        digest = _digest(token)
        found = [caller for known, caller in self._callers if hmac.compare_digest(known, digest)]
        return found[0] if found else None


@dataclass(frozen=True)
class Secrets:
    tokens: Tokens
    webhook: str
    from_file: tuple[str, ...]  # the variables that were not set
    new: Mapping[str, str]  # their values, if the file was made just now


def load_secrets(file: Path, *, has_webhook: bool, is_exposed: bool) -> Secrets:
    """`is_exposed` says that other machines can reach the service, and so can guess at them."""
    given = {name: os.environ[name] for name in (*_MADE, METRICS_TOKEN) if name in os.environ}
    named = _named(os.environ[NAMED_TOKENS]) if NAMED_TOKENS in os.environ else {}
    given |= {f"the token of {name} in {NAMED_TOKENS}": token for name, token in named.items()}
    _check(given, is_exposed)
    needed = {AGENT_TOKEN: True, REVIEWER_TOKEN: not named, WEBHOOK_SECRET: has_webhook}
    missing = tuple(name for name in _MADE if needed[name] and name not in given)
    is_new = bool(missing) and _make(file)
    kept = _kept(file, missing) if missing else {}
    _check(given := given | kept, is_exposed)
    tokens = Tokens(given[AGENT_TOKEN], given.get(REVIEWER_TOKEN), named, given.get(METRICS_TOKEN))
    return Secrets(tokens, given.get(WEBHOOK_SECRET, ""), missing, kept if is_new else {})


def _named(text: str) -> dict[str, str]:
    named: dict[str, str] = {}
    for pair in text.split(","):
        name, _, token = (part.strip() for part in pair.partition("="))
        if not (token.strip("=") and 0 < len(name) <= MAX_REVIEWER) or name in named:
            raise ValueError(f"{NAMED_TOKENS} must be NAME=TOKEN,NAME=TOKEN, with each name once")
        named[name] = token
    return named


def _check(tokens: Mapping[str, str], is_exposed: bool) -> None:
    """No error quotes a token."""
    holders: dict[str, str] = {}
    for name, token in tokens.items():
        if len(token) < _SHORTEST or token.lower() in _GUESSED_FIRST:
            raise ValueError(
                f"{name} is too easy to guess: give at least {_SHORTEST} random characters, or "
                "unset it to have one made"
            )
        if is_exposed and (len(token) < _SHORTEST_EXPOSED or len(set(token)) < _FEWEST_DIFFERENT):
            raise ValueError(
                f"{name} is too easy to guess for a service that other machines can reach: give "
                f"at least {_SHORTEST_EXPOSED} random characters"
            )
        if not re.fullmatch(r"[!-~]+", token):
            raise ValueError(f"{name} must be printable ASCII without spaces")
        if (other := holders.setdefault(token, name)) != name:
            raise ValueError(f"{other} and {name} must differ")


def _make(file: Path) -> bool:
    """Says whether it did. Of servers that start at once, only one does."""
    if file.exists():
        return False
    draft = file.with_name(f".{file.name}.{os.getpid()}")
    made = {name: secrets.token_hex(24) for name in _MADE}
    try:
        write_json(draft, _KIND, _VERSION, made, private=True)
        with suppress(FileExistsError):
            file.hardlink_to(draft)
            return True
        return False
    except OSError as error:
        cause = error.strerror or "its folder does not exist"
        raise ValueError(f"cannot keep tokens in {file}: {cause}") from None
    finally:
        draft.unlink(missing_ok=True)


def _kept(file: Path, names: tuple[str, ...]) -> dict[str, str]:
    if os.name == "posix" and file.stat().st_mode & 0o077:
        raise ValueError(f"others can read {file}: delete it to get new tokens, or chmod it to 600")
    saved = read_json(file, _KIND, _VERSION)
    if not all(isinstance(saved.get(name), str) for name in names):
        raise ValueError(f"{file} is damaged: delete it to get new tokens")
    return {name: saved[name] for name in names}


def _digest(token: str) -> bytes:
    return hashlib.sha256(token.encode()).digest()
