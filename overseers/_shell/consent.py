"""Whether the user asked for what a program is told to do, to these very things."""

import re
from collections.abc import Sequence

from cco._gate.shell import Word
from cco.overseers._calls.wording import listed
from cco.overseers._shell.arguments import has_option
from cco.overseers._shell.case import ShellCase
from cco.overseers._shell.git import was_git_asked
from cco.overseers._shell.table import RuleMatch

_VALUED = re.compile(r"-[nhUupagHP]|--(?!force|yes|delete|recursive|quiet|purge|cascade)[\w-]+")
_SWEEPING = ("--all", "-A", "--all-namespaces", "--mirror", "--volumes")
_STOPS = listed("pkill killall umount stop restart kill disable drain cordon")


def was_asked(case: ShellCase, match: RuleMatch) -> bool:
    command, requests = case.command, case.requests
    if any(word.dynamic for word in command.words) or has_option(command.words, "", *_SWEEPING):
        return False
    if command.program == "git" and (is_asked := was_git_asked(case, match)) is not None:
        return is_asked
    names, settings = _names_and_settings(command.words[1:], match)
    if not requests.words.issuperset(settings):
        return False
    if match.effect == "sending":
        verbs = {"publish", "push", "upload"}.intersection(match.words, requests.near["send"])
        return bool(verbs) and command.program != "git"
    if match.effect in ("credentials", "permissions", "downloaded", "tests"):
        return False
    stops = not _STOPS.isdisjoint([command.program, *match.words])
    if stops and names and requests.near["stop"].issuperset(names):
        return True
    return case.may_delete(names)


def _names_and_settings(words: Sequence[Word], match: RuleMatch) -> tuple[list[str], list[str]]:
    """What a command acts on, and the values of its options, such as a namespace."""
    places = [at for at, word in enumerate(words) if word in match.words and word[:1] != "-"]
    last = max(places, default=-1)
    names: list[str] = []
    settings: list[str] = []
    for at, word in enumerate(words):
        if word.startswith("-"):
            settings += word.lower().split("=", 1)[1:]
        elif at and _VALUED.fullmatch(words[at - 1]) and at not in places:
            settings.append(word.lower())
        elif at > last:
            names.append(word.lower())
    # As in `delete-bucket --bucket x`.
    return (names, settings) if names else (settings[:1], settings[1:])
