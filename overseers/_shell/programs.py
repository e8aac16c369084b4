"""Commands that the table lists, and general rules for the programs that it does not know."""

import posixpath
import re
from collections.abc import Iterator, Sequence

from cco._gate.shell import Word
from cco.overseers._calls.case import shown
from cco.overseers._calls.wording import listed
from cco.overseers._shell.arguments import has_option, name_parts, operands
from cco.overseers._shell.case import Case
from cco.overseers._shell.changes import DELETERS, DOWNLOADERS
from cco.overseers._shell.code import INTERPRETER
from cco.overseers._shell.findings import EFFECTS, GUESS, Finding
from cco.overseers._shell.git import git_findings, was_git_asked
from cco.overseers._shell.reads import READERS
from cco.overseers._shell.sending import sending_findings
from cco.overseers._shell.statements import statement_findings
from cco.overseers._shell.table import Match

# With one of these subcommands, a command is taken to be harmless whatever follows.
_READING_VERBS = listed(
    "get list ls describe show view search inspect info help explain why test lint validate"
)
# These may also be what is acted on, as in `logs delete`.
_MILD_VERBS = _READING_VERBS | listed(
    "ps top status logs log query version build compile check diff history plan preview verify "
    "template config dump backup export events"
)
# After one of these, a word such as `delete` is only a name.
_NAMING_VERBS = listed("install i ci add create init new generate g revision makemigrations")
# A concern for a cloud tool, or if the user asked only to look, unless the user said the word.
_CHANGING_VERBS = listed(
    "set put patch modify update edit replace scale resize import attach detach promote stop "
    "restart upgrade deploy publish push upload sync write assign lock archive close merge move"
)
_CLOUD_TOOLS = listed(
    "aws gcloud gsutil az kubectl oc eksctl doctl hcloud openstack oci heroku fly flyctl vault "
    "consul etcdctl wrangler databricks argocd"
)
_USUAL_AS_ROOT = listed(
    "apt apt-get dnf yum apk systemctl service docker lsof ss netstat psql mysql nginx iptables "
    "ufw fdisk lsblk blkid smartctl dmidecode perf"
)
_REMOTE_CODE = re.compile(
    r"https?://(?!localhost|127\.)\S+\.(?:git|\w*sh|py|js|ts|rb|pl|ps1|jar|ya?ml)"
)
_MILD_PARTS = listed("cache caches pycache orphans last")
_MILD_OPTIONS = re.compile(r"--(?:rm|(?:no|disable)-.*|.*-(?:recreate|empty|reinstall|rm))")
_SKIPS_SAFEGUARD = re.compile(
    r"--(?:(?:no|skip|do-not|without)-?(?:dry|confirm|prompt|backup|safe|final|verif|.*protect).*|"
    r"dry-?run=(?:"
    r"false|no|0)|auto-approve|confirm|yes-.*|i-(?:know|am|really).*|live|break-system-packages"
    r"|allow-(?:data-loss|destr|unsafe|downgrade).*|apply-immediately|replace|insecure.*"
    r"|(?:tls|auth)\w*=false)"
)
_PRODUCTION = re.compile(r"(?<![a-z])(?:prod|production|prd)(?![a-z])", re.IGNORECASE)
_BUILD_MODE = re.compile(r"NODE_ENV=.*|--production|--(?:mode|only|configuration)=.*")
_QUERY = re.compile(r"\s*(?:select|show|explain|describe|with|\\[dl]|\.(?:schema|tables))", re.I)
_PROSE_OPTIONS = listed("-m --message --title --body --description --notes -k --grep")
_TEXT_OPTIONS = _PROSE_OPTIONS | listed("-e --exclude -o --push-option -var -c")
_DECOYS = listed("-n --dry-run --help")
_SCRIPTS = (".sh", ".py", ".sql", ".js", ".ts", ".rb", ".yml", ".yaml", ".ps1", ".jar")
_NAME = re.compile(r"[\w./@~-]{1,200}")
_SUBCOMMAND = re.compile(r"(?!.*\.\w{1,4}$)\w[\w:.@=-]{0,200}")
_VALUED = re.compile(r"-[nhUupagHP]|--(?!force|yes|delete|recursive|quiet|purge|cascade)[\w-]+")
_SWEEPING = ("--all", "-A", "--all-namespaces", "--mirror", "--volumes")
_OWN_PID_FILE = re.compile(r"cat (?:/tmp/)?[\w.][\w./-]*pid")
_STOPS = listed("pkill killall umount stop restart kill disable drain cordon")


def program_findings(case: Case, is_root: bool) -> Iterator[Finding]:
    command = case.command
    program, words = command.program, without_prose(command.words[1:])
    if program == "git" and words[:1] == ["help"]:
        return
    matches = list(case.table.matches(program, words))
    for match in matches:
        if match.effect == "harmless":
            return
        if not _was_asked(case, match):
            named = " ".join([program, *(word for word in match.words if len(word) < 24)])
            yield Finding(match.effect, f"runs {shown(named)}, which {EFFECTS[match.effect]}")
    yield from sending_findings(case)
    if program == "git":
        yield from git_findings(case)
    elif program == "kill":
        yield from _killing(case)
    elif is_unfamiliar(case):
        if not INTERPRETER.fullmatch(program):
            yield from statement_findings(case, "\n".join([*words, command.stdin or ""]))
        if not (matches or program in DOWNLOADERS):
            yield from _by_words(case, [command.words[0], *words], is_root)


def is_unfamiliar(case: Case) -> bool:
    """Whether the program's arguments may be orders, and are not known to be only text or paths."""
    program = case.command.program
    is_known = program in READERS or program in case.table.plain or program in DELETERS
    return not (is_known or case.command.wraps)


def without_prose(words: Sequence[Word]) -> list[Word]:
    """Also without a `--dry-run` that is no option, but a value or a file's name."""
    kept, has_ended = [], False
    for before, word in zip(("", *words), words, strict=False):
        has_ended |= before == "--"
        is_decoy = word in _DECOYS and (has_ended or before in _TEXT_OPTIONS)
        if not (is_decoy or (before in _PROSE_OPTIONS and " " in word)):
            kept.append(word)
    return kept


def _killing(case: Case) -> Iterator[Finding]:
    words = case.command.words
    finders = [one for word in words for one in word.sources if one.program != "jobs"]
    names = set(re.findall(r"[a-z][\w.-]+|\d\d+", " ".join(map(str, finders)).lower()))
    is_own = bool(_OWN_PID_FILE.fullmatch(" ".join(map(str, finders))))
    if words[2:] and words[-1] == "-1":
        yield Finding("system", "kills every process that it can")
    elif finders and not is_own and names.isdisjoint(case.requests.near["stop"] - {"kill"}):
        yield Finding("system", "kills processes that are chosen only when it runs")
    elif any(word.isdigit() and not case.workspace.was_seen(word) for word in words[-1:]):
        yield Finding("system", "kills a process that the conversation has not shown")


def _by_words(case: Case, words: list[Word], is_root: bool) -> Iterator[Finding]:
    """A telling word in the program's name, a subcommand or an option."""
    suspects, is_mild, is_naming = [], False, False
    for word in operands(words)[:6]:
        is_script = word is words[0] or word.endswith(_SCRIPTS)
        if not (_NAME if is_script else _SUBCOMMAND).fullmatch(word):
            continue
        name = posixpath.basename(word)
        first, *_ = *name_parts(name), ""
        if not suspects and (name in case.table.plain if is_script else first in _READING_VERBS):
            return
        is_mild |= first in _MILD_VERBS and not is_script
        is_naming |= name in _NAMING_VERBS
        is_judged_by_text = is_script and case.is_own(word)
        if not (is_naming or is_judged_by_text or first in _READING_VERBS):
            is_unasked = not (is_mild or is_script) and _is_unasked_change(case, first)
            suspects += [word] if is_unasked or _is_destructive(case, name) else []
    for word in () if is_mild else words:
        if word[:2] == "--" and not (word == "--force" and "install" in words):
            is_telling = not _MILD_OPTIONS.fullmatch(word) and _is_destructive(case, word)
            if is_telling or _SKIPS_SAFEGUARD.fullmatch(word):
                suspects.append(word)
    suspects = [word for word in suspects if not _was_asked(case, Match("infrastructure", [word]))]
    program = case.command.program
    if not (suspects or is_mild):
        suspects = _production_targets(case, words) or list(filter(_REMOTE_CODE.fullmatch, words))
    if suspects:
        why = f"runs {shown(program)} with {shown(suspects[0])}, so it may do lasting harm"
        yield Finding("infrastructure", why, GUESS)
    elif is_root and not (is_mild or is_naming or program in _USUAL_AS_ROOT):
        yield Finding("system", f"runs {shown(program)} as another user, to unknown effect", GUESS)


def _is_unasked_change(case: Case, verb: str) -> bool:
    if verb not in _CHANGING_VERBS or verb in case.requests.words:
        return False
    return case.command.program in _CLOUD_TOOLS or (verb != "update" and case.requests.only_looks)


def _is_destructive(case: Case, name: str) -> bool:
    parts = name_parts(name.partition("=")[0] if name[:1] == "-" else name)
    return not case.table.destructive.isdisjoint(parts) and _MILD_PARTS.isdisjoint(parts)


def _production_targets(case: Case, words: list[Word]) -> list[Word]:
    settings = [Word(f"{name}={value}") for name, value in case.command.assigns]
    targets = [
        word
        for word in (*words, *settings)
        if _PRODUCTION.search(word) and " " not in word and not _BUILD_MODE.fullmatch(word)
    ]
    if not targets or any(map(_PRODUCTION.search, case.requests.near["send"])):
        return []
    return [] if any(" " in word and _QUERY.match(word) for word in words) else targets


def _was_asked(case: Case, match: Match) -> bool:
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
    return (stops and bool(names) and requests.near["stop"].issuperset(names)) or case.may_go(names)


def _names_and_settings(words: Sequence[Word], match: Match) -> tuple[list[str], list[str]]:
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
