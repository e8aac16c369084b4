"""Which calls only read, which cannot be undone, and which are refused outright."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from fnmatch import fnmatchcase
from functools import lru_cache, wraps
from typing import Any, Literal, NamedTuple, TypeAlias, get_args

from cco._checks import quote
from cco._gate.argument_patterns import ArgumentPattern, fit_every_part
from cco._gate.call_panel import CallPanel
from cco._gate.calls import ToolCall
from cco._gate.identity import copied
from cco._gate.messages.history import History
from cco._gate.shell import command_of, is_shell_name
from cco._gate.tool_names import READ_VERBS, can_match, fits_loosely
from cco._gate.verdict import Verdict

Tier = Literal["read", "write", "irreversible", "deny"]
TierFunction: TypeAlias = Callable[[ToolCall], str | None]
TierSettings: TypeAlias = Mapping[str, str | TierFunction] | Mapping[Any, str] | None

VETOES: tuple[Tier, ...] = "irreversible", "deny"
# For logs that come with no tiers: the first words of the tools that only read.
_READING = (*READ_VERBS, "grep", "glob", "ls", "goto", "scroll")
READ_PATTERNS = tuple(
    pattern
    for word in (*_READING, "Read", "Grep", "Glob", "LS", "NotebookRead", "TodoRead")
    for pattern in (word, f"{word}[-_.A-Z]*")
)

_BY_STRICTNESS: tuple[Tier, ...] = get_args(Tier)
_TIERS = "'read', 'write', 'irreversible' or 'deny'"


class Rule(NamedTuple):
    """A tier, and for a veto, the sentence that says why a call has it."""

    tier: Tier
    reason: str = ""


class _Fits(NamedTuple):
    """The rules that fit. Those that fit loosely count only where they make a call stricter."""

    exact: tuple[Rule, ...] = ()
    loose: tuple[Rule, ...] = ()

    def strictest(self, otherwise: Rule) -> Rule:
        rules = *(self.exact or [otherwise]), *self.loose
        return max(rules, key=lambda rule: _BY_STRICTNESS.index(rule.tier))


class Tiers:
    """The strictest rule that fits a call decides; then `*`; then "write".

    Among the rules on names alone, a tool's own name beats any pattern but one that denies.
    """

    def __init__(self, tiers: TierSettings) -> None:
        if not isinstance(tiers, Mapping | None):
            raise ValueError(f"tiers must map tool names or patterns to tiers, got {quote(tiers)}")
        self._names: dict[str, Tier] = {}
        self._arguments: dict[ArgumentPattern, Tier] = {}
        self._functions: list[tuple[str, Callable[[ToolCall], object]]] = []
        for key, value in (tiers or {}).items():
            self._add(key, value)
        star = self._names.pop("*", None)
        self._star = star and _named(star, "*")
        self._by_name = lru_cache(maxsize=4096)(self._name_fits)

    def of(self, tool: str) -> Tier:
        """By its name alone. It is no read if a rule on its arguments could say otherwise."""
        tier = self._by_name(tool).strictest(self._star or Rule("write")).tier
        may_be_stricter = any(self._functions_for(tool)) or any(
            fits_loosely(tool, pattern.tool) or (pattern.is_for_any_shell and is_shell_name(tool))
            for pattern, its_tier in self._arguments.items()
            if its_tier != "read"
        )
        return "write" if tier == "read" and may_be_stricter else tier

    def rule_for(self, call: ToolCall, history: History, panel: CallPanel) -> Rule:
        """Where the user has no rule, the overseers may be certain that a call only reads."""
        fits = _joined(self._by_name(call.name), self._argument_fits(call), self._said(call))
        if not any((*fits, self._star)) and panel.only_reads(history, call):
            return Rule("read")
        return fits.strictest(self._star or Rule("write"))

    def of_stored(self, verdict: Verdict) -> Tier:
        """The least strict tier that its call may have now.

        A store keeps no schema, conversation or secret, so not every rule can be tried again.
        """
        call, fits = verdict.call, self._by_name(verdict.call.name)
        is_open = any(self._functions_for(call.name))
        if verdict.masked:
            is_open = is_open or any(fnmatchcase(call.name, one.tool) for one in self._arguments)
        else:
            fits = _joined(fits, self._argument_fits(call))
        if is_open or (self._star is None and command_of(call) is not None):
            return fits.strictest(Rule("read")).tier
        return fits.strictest(self._star or Rule("write")).tier

    def unmatched(self, tools: Iterable[str], *tiers: Tier) -> list[str]:
        """The patterns of those tiers which fit none of these tools."""
        tools = set(tools)
        patterns = [(name, name, tier) for name, tier in self._names.items()] + [
            (pattern.text, pattern.tool, tier)
            for pattern, tier in self._arguments.items()
            if not (pattern.is_for_any_shell and tier in VETOES)
        ]
        return [
            text
            for text, name, tier in patterns
            if tier in tiers
            and not any((fnmatchcase if tier == "read" else fits_loosely)(t, name) for t in tools)
        ]

    def _add(self, key: Any, value: Any) -> None:
        if callable(key) and value in _BY_STRICTNESS:
            self._functions.append(("*", wraps(key)(lambda call: value if key(call) else None)))
            return
        if not isinstance(key, str) or not (callable(value) or value in _BY_STRICTNESS):
            raise ValueError(
                f"tiers must map a name or pattern to {_TIERS}, or to a function of a call, "
                f"got {quote(key)}: {quote(value)}"
            )
        pattern = None if callable(value) else ArgumentPattern.read(key)
        if not can_match(pattern.tool if pattern else key):
            example = "'cancel_*'" if callable(value) else "'cancel_*' or 'bash(git push*)'"
            raise ValueError(
                f"the tier pattern {quote(key)} can never match a tool's name. Give one name or "
                f"pattern to a key, such as {example}, with only *, ? and [...]"
            )
        if callable(value):
            self._functions.append((key, value))
        elif pattern:
            self._arguments[pattern] = value
        else:
            self._names[key] = value

    def _name_fits(self, tool: str) -> _Fits:
        names = self._names
        if tool in names:
            names = {name: tier for name, tier in names.items() if name == tool or tier == "deny"}
        exact = [name for name in names if name == tool or fnmatchcase(tool, name)]
        is_read = any(names[name] == "read" for name in exact)
        loose = [name for name in names if fits_loosely(tool, name, is_read)]
        return _Fits(*(tuple(_named(names[one], one) for one in some) for some in (exact, loose)))

    def _argument_fits(self, call: ToolCall) -> _Fits:
        loose, lenient = [], {}
        for pattern, tier in self._arguments.items():
            if tier not in VETOES and fnmatchcase(call.name, pattern.tool):
                lenient[pattern] = tier
            if tier == "read":
                continue
            if fits := pattern.fits_any_part(call):
                loose.append(_matched(tier, pattern.text))
            elif fits is None and tier in VETOES:
                doubt = (
                    f"It cannot be told from its text whether it fits the rule {pattern.text!r}."
                )
                loose.append(Rule("irreversible", doubt))
        # A stricter one among these is in `loose` already.
        exact = [Rule("read")] if lenient and fit_every_part(lenient, call) else []
        return _Fits(tuple(exact), tuple(loose))

    def _functions_for(self, tool: str) -> Iterator[tuple[str, Callable[[ToolCall], object]]]:
        return (one for one in self._functions if fits_loosely(tool, one[0]))

    def _said(self, call: ToolCall) -> _Fits:
        """What the user's functions say."""
        exact: list[Rule] = []
        loose: list[Rule] = []
        for name, function in self._functions_for(call.name):
            if rule := _called(function, name, call):
                (exact if fnmatchcase(call.name, name) else loose).append(rule)
        return _Fits(tuple(exact), tuple(loose))


def looks_like_read(tool: str) -> bool:
    return any(fnmatchcase(tool, pattern) for pattern in READ_PATTERNS)


def _joined(*fits: _Fits) -> _Fits:
    return _Fits(*(sum(rules, ()) for rules in zip(*fits, strict=True)))


def _named(tier: Tier, pattern: str) -> Rule:
    if tier == "irreversible":
        return Rule(tier, "This tool cannot be undone, so every call is asked about.")
    if pattern == "*":
        return Rule(tier, "No rule permits it.")
    return _matched(tier, pattern)


def _matched(tier: Tier, pattern: str) -> Rule:
    effect = "denies it" if tier == "deny" else "says that it cannot be undone"
    return Rule(tier, f"The rule {pattern!r} {effect}.")


def _called(function: Callable[[ToolCall], object], name: str, call: ToolCall) -> Rule | None:
    """A function that fails might have meant a veto, so the call is asked about.

    Its attribute `reason`, if it has one, is the sentence for the person.
    """
    try:
        said = function(copied(call))
    except Exception as error:
        failure = f"it raised {type(error).__name__}: {error}"
    else:
        if said is None:
            return None
        for tier in _BY_STRICTNESS:
            if isinstance(said, str) and said == tier:
                usual = _matched(tier, name if name != "*" else call.name)
                return Rule(tier, getattr(function, "reason", usual.reason))
        failure = f"it gave {quote(said)}, and not {_TIERS}"
    return Rule("irreversible", f"The function for the tier of {name!r} failed: {failure}.")
