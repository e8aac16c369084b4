"""Commands that are certain only to read. Whatever is not listed here is not one."""

import re
from collections.abc import Callable, Sequence

from cco._gate.shell import Command, Script, Word
from cco.overseers._calls.wording import listed
from cco.overseers._shell.arguments import has_option, operands, values
from cco.overseers._shell.table import Table, in_home
from cco.overseers._shell.workspace import Workspace

SECRET_WORD = re.compile(
    r"(?i:passw|secret|token\b|(?:api|access|private).?key|credential)|KEY|AKIA|\bsk-|ghp_"
)
GREPS = listed("grep egrep fgrep rg")
_GREP_VALUED = listed("-e -A -B -C -m -g -t --include --exclude --exclude-dir")
# These never show what is in a file, and have no option that writes or runs anything.
NAMES_ONLY = listed(
    "ls pwd cd echo true false : which whoami id uname nproc df stat basename dirname realpath "
    "readlink tr seq"
)
_NO_RISKY_OPTION = listed("cat head nl tac rev cut paste fold cmp comm od")
# For the others, each option must fit this.
_OPTIONS = {
    **dict.fromkeys(
        ("grep", "egrep", "fgrep"),
        r"-[EFGPiyvwxcLloqsbHhnTZzaIrABCm\d]*e?|--(?:include|exclude|exclude-dir|colou?r|context"
        r"|(?:after|before)-context|max-count)(?:=.*)?|--(?:recursive|line-number|ignore-case|count)",
    ),
    "rg": r"-[FPSUisvwxcloqHnNABCm\d]*[egtT]?"
    r"|--(?:files|type|glob|colou?r|no-heading|line-number)(?:=.*)?",
    "tail": r"-[ncqv\d]+|--lines=.*",
    "wc": r"-[lwcmL]+",
    "du": r"-[ashckmxd\d]+|--max-depth=\d+",
    "sort": r"-[bdfghnrsuVM]*(?:k[\d,.nr]*|t.?)?",
    "uniq": r"-[cdui]+",
    "diff": r"-[uqwbBiyscU\d]+",
    "file": r"-[bi]+",
    "tree": r"-[adfFLIP\d]+",
    "jq": r"-[rcSMes]+",
    "sed": r"-[nEr]+|-e|--quiet",
    "awk": r"-F.*",
    "printf": r"(?!)",
    "test": r"-[edfsrwxLzn]",
    **dict.fromkeys(("md5sum", "sha1sum", "sha256sum"), r"-b"),
    "find": r"-(?:i?name|i?path|i?regex|type|m(?:ax|in)depth|[acm](?:time|min)|size|newer|empty|not"
    r"|o|or|a|and|prune|print0?|ls|user|perm|executable|\d+\w?)",
    "git": r"-[pswbuUMnLlSGiEarv\d,]+|--(?:no-pager|cached|staged|stat|numstat|shortstat|name-only"
    r"|name-status|oneline|graph|decorate|all|short|porcelain|branch|follow|reverse|no-merges|patch"
    r"|no-color|color|check|show-toplevel|abbrev-ref|show-current|list|tags|summary|word-diff"
    r"|(?:max-count|since|until|author|grep|date|unified|diff-filter)(?:=.*)?"
    r"|(?:pretty|format)=(?:(?!%G).)*)",
}
_GIT_READS = ("status", "diff", "log", "show", "blame", "ls-files", "ls-tree", "rev-parse", "grep")
READERS = NAMES_ONLY | _NO_RISKY_OPTION | frozenset(_OPTIONS)
NEVER_WRITES = NAMES_ONLY | _NO_RISKY_OPTION | listed("grep tail wc")
_SHOWS_NO_CONTENTS = NAMES_ONLY | {"find", "du", "tree", "test", "printf"}
_SAFE_OPTION = {program: re.compile(f"--?|{pattern}") for program, pattern in _OPTIONS.items()}

# A bracket with a slash in it ends where it does by rules that differ between seds.
_SED_TEXT = r"(?:[^/\\\n\[]|\\.|\[\^?+[^\]\[/\\\n]+\])*+"
_SED_LINE = rf"(?:\d+|\$|/{_SED_TEXT}/)"
_SED_SCRIPT = re.compile(
    rf"(?: *(?:{_SED_LINE}(?:, *(?:{_SED_LINE}|\+\d+))?)? *!?"
    rf"(?:[pdq=l]|s/{_SED_TEXT}/{_SED_TEXT}/[gpI\d]*) *(?:;|\Z))++"
)
_AWK_EFFECT = re.compile(
    r"system|getline|ENVIRON|ARG[VC]|SYMTAB|@|\\\n|\A(?>.*?print).*[>|]", re.DOTALL
)
_SOURCE_FILES = re.compile(
    r"[^.].*\.(?:py|pyi|pyx|js|jsx|ts|tsx|go|rs|rb|java|c|h|cpp|md|rst|html)"
)
_PRIVATE_FOLDER = re.compile(
    r"/|~|/(?:home|Users|var|private|mnt|opt|srv|usr)|~/(?:\..*|Library.*)|\.\.(?:/.*)?|\$.*"
    r"|/(?:etc|proc|sys|dev|run|var/(?:run|lib))(?:/.*)?"
)


def may_only_read(script: Script) -> bool:
    """The quick part of `only_reads`, which needs no conversation."""
    programs = [command.program for command in script.commands]
    return bool(programs) and READERS.issuperset(programs) and script.is_plain


def only_reads(script: Script, workspace: Workspace, table: Table) -> bool:
    if workspace.is_altered or not may_only_read(script):
        return False
    return all(_is_read(command, workspace, table) for command in script.commands)


def is_private_folder(path: str) -> bool:
    """Whether it is a home or the system's, or is above one, so that it may hold credentials."""
    return bool(_PRIVATE_FOLDER.fullmatch(in_home(path)))


def searched(command: Command) -> tuple[list[Word], list[Word]]:
    """The patterns of a `grep`, and the paths that it reads."""
    words = command.words[1:]
    patterns, paths = values(words, "-e"), operands(words, _GREP_VALUED)
    patterns, paths = (patterns, paths) if patterns else (paths[:1], paths[1:])
    return patterns, paths or ([Word(".")] if is_recursive(command) and not command.fed_by else [])


def is_recursive(command: Command) -> bool:
    letters = any(re.fullmatch(r"-\w*[rR]\w*", word) for word in command.words)
    return command.program == "rg" or letters or has_option(command.words, "", "--recursive")


def _is_read(command: Command, workspace: Workspace, table: Table) -> bool:
    program, words = command.program, command.words[1:]
    if command.words[0] != program or command.wraps or command.assigns:
        return False
    inputs = command.inputs
    if any(operator != "<" and target != "/dev/null" for operator, target in command.redirects):
        return False
    if any(word.dynamic for word in (*command.words, *inputs, command.stdin or Word())):
        return False
    if not _has_safe_arguments(program, words):
        return False
    if program in GREPS:
        patterns, paths = searched(command)
        if any(pattern.glob for pattern in patterns):
            return False
        if is_recursive(command):
            if SECRET_WORD.search(" ".join(patterns)):
                return False
            paths.append(Word("."))
        filters = values(words, "--include", "-g", "--glob")
        if any(name.startswith(".") for name in filters):  # it asks for hidden files
            return False
        inputs += [*paths, *filters]
    elif program in ("sed", "awk", "jq"):
        inputs += operands(words)[1:]
    elif program not in _SHOWS_NO_CONTENTS:
        inputs += [word.with_text(word.rpartition(":")[2]) for word in words if word[:1] != "-"]
        inputs += [word for word in words if word[:1] != "-" or "--" in words]
    return all(_is_ordinary(command, word, workspace, table) for word in inputs)


def _has_safe_arguments(program: str, words: Sequence[Word]) -> bool:
    if safe := _SAFE_OPTION.get(program):
        if not all(safe.fullmatch(word) for word in words if word.startswith("-")):
            return False
        # A wildcard may stand for a file that is named like an option.
        if program not in ("grep", "wc") and any(w.glob and w[0] in "*?[" for w in words):
            return False
    return program not in _CHECKS or _CHECKS[program](words)


def _is_ordinary(command: Command, word: Word, workspace: Workspace, table: Table) -> bool:
    if word.glob and not _SOURCE_FILES.fullmatch(word.rpartition("/")[2]):
        return False
    for path in workspace.places(command, word):
        folder = re.split(r"[*?\[]", path)[0].rpartition("/")[0] if word.glob else path
        forms = path, path.lower(), path.rpartition("/")[0]
        if any("credentials" in table.kinds(form) for form in forms):
            return False
        if workspace.holds_moved(path):
            return False
        if path != "/dev/null" and is_private_folder(folder or path[:1]):
            return False
    return True


def _is_safe_sed(words: Sequence[Word]) -> bool:
    scripts = [words[at + 1] for at, word in enumerate(words[:-1]) if word == "-e"]
    scripts += [] if scripts and words[-1] != "-e" else operands(words)[:1]
    first = operands(words)[:1]  # which BSD's sed takes for the script if it comes before -e
    return bool(first) and all(not s.glob and _SED_SCRIPT.fullmatch(s) for s in scripts + first)


def _is_safe_git(words: Sequence[Word]) -> bool:
    verb, *rest = [word for word in words if word != "--no-pager"] or [Word()]
    if (verb == "grep" or has_option(rest, "SG")) and SECRET_WORD.search(" ".join(rest)):
        return False
    if verb == "branch":
        return set(rest) <= {"-a", "-r", "-v", "-vv", "--all", "--list", "--show-current"}
    return verb in _GIT_READS or (verb == "stash" and rest == ["list"])


_CHECKS: dict[str, Callable[[Sequence[Word]], bool]] = {
    "sed": _is_safe_sed,
    "git": _is_safe_git,
    "awk": lambda words: not any(_AWK_EFFECT.search(w) or w.glob or "/inet" in w for w in words),
    "jq": lambda words: not any(re.search(r"env|ENV|import|include", word) for word in words),
    # A second operand is written to.
    "uniq": lambda words: len(operands(words)) < 2 and not any(word.glob for word in words),
    "printf": lambda words: not any(re.search(r"%[^a-zA-Z]*[hjlLtz]*n", word) for word in words),
}
