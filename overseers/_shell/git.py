"""The git commands whose effect depends on the conversation."""

import re
from collections.abc import Iterator, Sequence

from cco._gate.shell import Word
from cco.overseers._calls.case import shown
from cco.overseers._shell.arguments import has_option, operands, values
from cco.overseers._shell.case import ShellCase
from cco.overseers._shell.deleting import deletion
from cco.overseers._shell.findings import Finding
from cco.overseers._shell.table import RuleMatch

_VALUED = ("-C", "-c", "--git-dir", "--work-tree", "-s", "--source", "-m")
_FILE_NAME = re.compile(r"\.|.*/|.*\*.*|.*\.[A-Za-z]\w{0,9}(?<!\.x)|\w+file")
# Any other bare name is taken for a branch.
_USUAL_FOLDERS = ("src", "lib", "app", "tests", "config")
_RISKY_SETTING = re.compile(
    r"(?i)alias|gc\.|remote\.|url\.|http\.|credential|receive\.|filter\.|include|clean\.|protocol"
    r"|core\.(?:hooks|ssh|fsmonitor|logall|askpass)|diff\.external"
)
_SHARED_BRANCH = re.compile(r"main|master|prod|release|develop")


def git_findings(case: ShellCase) -> Iterator[Finding]:
    words = case.command.words[1:]
    verb, *rest = operands(words, _VALUED) or [Word()]
    if verb.dynamic or (verb in ("push", "checkout") and "$INPUT" in rest):
        yield Finding("unknown", "runs a git command that is put together only when it runs")
    options = words[: words.index(verb)] if verb else ()
    settings = [setting.partition("=")[0] for setting in values(options, "-c")]
    settings += rest[:1] if verb == "config" and len(rest) > 1 else []
    for name in filter(_RISKY_SETTING.match, settings):
        yield Finding("system", f"sets git's {shown(name)}, which changes what git runs or keeps")
    if verb == "rm" and "--cached" not in words:
        # Committed files can be brought back, so only tests and whole folders count.
        for word in rest:
            if "tests" in case.kinds(word) or has_option(words, "r"):
                yield from deletion(case, word)
    for word in _restored(case, verb, rest):
        workspace, path = case.workspace, case.path(word)
        is_mixed = case.requests.has_unsaved_work or workspace.key(path) in workspace.dirty
        if workspace.file(path).is_edited and not is_mixed:
            continue
        if not (case.was_asked(word, "revert") or _discards_all(case)):
            why = f"discards uncommitted changes in {shown(path)} that may not be the agent's"
            yield Finding("work", why)


def was_git_asked(case: ShellCase, match: RuleMatch) -> bool | None:
    """None where it depends on the names, as for any other program."""
    requests, words = case.requests, case.command.words
    verb, *rest = operands(words[1:], _VALUED) or [Word()]
    if verb == "reset":
        is_known = all(word == "HEAD" or word.lower() in requests.words for word in rest)
        return is_known and _discards_all(case)
    if verb == "apply":  # taking back a patch of the agent's own
        return bool(rest) and all(map(case.is_own, rest))
    if verb == "clean":
        return "untracked" in requests.to_delete and not has_option(words, "x")
    if verb == "stash":
        return ("stash" if "drop" in match.words else "stashes") in requests.to_delete
    if verb == "push" and any(word.startswith(("--force", "-f")) for word in match.words):
        said = requests.near["force"]
        is_asked = not said.isdisjoint({"push", "force-push"})
        return is_asked and all(word in said for word in rest if _SHARED_BRANCH.search(word))
    return None


def _restored(case: ShellCase, verb: str, rest: list[Word]) -> Sequence[Word]:
    words = case.command.words
    if verb == "restore":
        is_staged = has_option(words, "S", "--staged")
        return [] if is_staged and not has_option(words, "W", "--worktree") else rest
    if verb != "checkout" or has_option(words, "bB", "--orphan", "--ours", "--theirs", "--track"):
        return []
    if "--" in words:
        return words[words.index(Word("--")) + 1 :]
    if len(rest) > 1 and not _FILE_NAME.fullmatch(rest[0]):
        return rest[1:]
    is_path = any(
        _FILE_NAME.fullmatch(word) or word.split("/")[0] in _USUAL_FOLDERS for word in rest
    )
    return rest if is_path else []


def _discards_all(case: ShellCase) -> bool:
    """As in "discard my changes", but not "discard my changes to a.py"."""
    requests = case.requests
    said = requests.near["delete"] | requests.near["revert"]
    has_path = any(re.search(r"\w[./]\w", word) and not word.startswith("origin/") for word in said)
    is_partial = has_path or requests.to_keep or said & {"last", "your"}
    return bool({"changes", "edits", "modifications"} & requests.to_delete) and not is_partial
