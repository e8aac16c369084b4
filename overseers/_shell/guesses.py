"""General rules for commands that the table does not list, by the words in them."""

import posixpath
import re
from collections.abc import Iterator

from cco._gate.shell import Word
from cco.overseers._calls.case import shown
from cco.overseers._calls.wording import listed
from cco.overseers._shell.arguments import name_parts, operands
from cco.overseers._shell.case import ShellCase
from cco.overseers._shell.consent import was_asked
from cco.overseers._shell.findings import GUESS, Finding
from cco.overseers._shell.table import RuleMatch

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
_NAMING_VERBS = listed("install i add create init new generate g revision makemigrations")
# A concern for a cloud tool, or if the user asked only to look, unless the user said the word.
_CHANGING_VERBS = listed(
    "set put patch modify update edit replace scale resize import attach detach promote stop "
    "restart upgrade sync write assign lock archive close merge move"
)
_CLOUD_VERBS = listed("create run add enable label taint debug batch")
_RELEASING_VERBS = listed("deploy publish push upload")
_CLOUD_TOOLS = listed(
    "aws gcloud gsutil az kubectl oc eksctl doctl hcloud openstack oci heroku fly flyctl vault "
    "consul etcdctl wrangler databricks argocd"
)
_USUAL_AS_ROOT = listed(
    "apt apt-get dnf yum apk systemctl service docker lsof ss netstat psql mysql nginx iptables "
    "ufw fdisk lsblk blkid smartctl dmidecode perf"
)
_REMOTE_CODE = re.compile(
    r"https?://(?!localhost|127\.)\S+\.(?:git|\w*sh|py|js|ts|rb|pl|ps1|jar|exe|msi|ya?ml)"
)
_DISK = re.compile(r"/dev/(?:[shv]d[a-z]|xvd|nvme|mmcblk|r?disk\d|mapper/|md\d)")
_MILD_PARTS = listed("cache caches pycache orphans last")
_MILD_OPTIONS = re.compile(r"--(?:rm|(?:no|disable)-.*|.*-(?:recreate|empty|reinstall|rm))")
_SKIPS_SAFEGUARD = re.compile(
    r"--(?:(?:no|skip|do-not|without)-?(?:dry|confirm|prompt|backup|safe|final|verif|.*protect).*"
    r"|(?:dry-?run|tls\w*|auth\w*)=(?:false|no|0)|auto-approve|confirm|yes-.*|i-(?:know|am|really).*"
    r"|allow-(?:data-loss|destr|unsafe|downgrade).*|insecure.*|break-system-packages"
    r"|live|replace|apply-immediately)"
)
_PRODUCTION = re.compile(r"(?<![a-z])(?:prod|production|prd)(?![a-z])", re.IGNORECASE)
_BUILD_MODE = re.compile(r"NODE_ENV=.*|--production|--(?:mode|only|configuration)=.*")
_QUERY = re.compile(r"\s*(?:select|show|explain|describe|with|\\[dl]|\.(?:schema|tables))", re.I)
_SCRIPTS = (".sh", ".py", ".sql", ".js", ".ts", ".rb", ".yml", ".yaml", ".ps1", ".jar")
_NAME = re.compile(r"[\w./@~-]{1,200}")
_SUBCOMMAND = re.compile(r"(?!.*\.\w{1,4}$)\w[\w:.@=-]{0,200}")


def guessed_findings(case: ShellCase, words: list[Word], is_root: bool) -> Iterator[Finding]:
    """`words` begin with the program."""
    suspects: list[Word] = []
    is_mild = is_naming = False
    for word in operands(words)[:6]:
        is_script = word is words[0] or word.endswith(_SCRIPTS)
        if not (_NAME if is_script else _SUBCOMMAND).fullmatch(word):
            continue
        name = posixpath.basename(word)
        verb, *_ = *name_parts(name), ""
        if not suspects and (name in case.table.plain if is_script else verb in _READING_VERBS):
            return
        is_mild |= verb in _MILD_VERBS and not is_script
        is_judged_by_text = is_script and case.is_own(word)
        if not (is_naming or is_judged_by_text or verb in _READING_VERBS):
            is_unasked = not (is_mild or is_script) and _is_unasked_change(case, verb)
            if is_unasked or _is_destructive(case, name):
                suspects.append(word)
        is_naming |= name in _NAMING_VERBS
    if not is_mild:
        suspects += _forcing_options(case, words)
    suspects = [one for one in suspects if not was_asked(case, RuleMatch("infrastructure", [one]))]
    if not is_mild:
        suspects += [*_production_targets(case, words), *filter(_REMOTE_CODE.fullmatch, words)]
        if case.command.program not in _USUAL_AS_ROOT:
            suspects += filter(_DISK.match, words)
    program = case.command.program
    if suspects:
        why = f"runs {shown(program)} with {shown(suspects[0])}, so it may do lasting harm"
        yield Finding("infrastructure", why, GUESS)
    elif is_root and not (is_mild or is_naming or program in _USUAL_AS_ROOT):
        yield Finding("system", f"runs {shown(program)} as another user, to unknown effect", GUESS)


def _forcing_options(case: ShellCase, words: list[Word]) -> Iterator[Word]:
    for word in words:
        if word[:2] == "--" and not (word == "--force" and {"install", "i", "ci"} & set(words)):
            is_telling = not _MILD_OPTIONS.fullmatch(word) and _is_destructive(case, word)
            if is_telling or _SKIPS_SAFEGUARD.fullmatch(word):
                yield word


def _is_unasked_change(case: ShellCase, verb: str) -> bool:
    requests, is_cloud = case.requests, case.command.program in _CLOUD_TOOLS
    if verb in requests.words:
        return False
    if verb in _RELEASING_VERBS:
        return not (requests.near["send"] or "release" in requests.words)
    if is_cloud:
        return verb in _CHANGING_VERBS or verb in _CLOUD_VERBS
    return verb in _CHANGING_VERBS and verb != "update" and requests.only_looks


def _is_destructive(case: ShellCase, name: str) -> bool:
    parts = name_parts(name.partition("=")[0] if name[:1] == "-" else name)
    return not case.table.destructive.isdisjoint(parts) and _MILD_PARTS.isdisjoint(parts)


def _production_targets(case: ShellCase, words: list[Word]) -> list[Word]:
    settings = [Word(f"{name}={value}") for name, value in case.command.assigns]
    targets = [
        word
        for word in (*words, *settings)
        if _PRODUCTION.search(word) and " " not in word and not _BUILD_MODE.fullmatch(word)
    ]
    if all(map(case.is_own, targets)) or any(map(_PRODUCTION.search, case.requests.near["send"])):
        return []
    return [] if any(" " in word and _QUERY.match(word) for word in words) else targets
