"""What code in Python, JavaScript, Ruby, Perl or PHP does, put as shell commands.

Patterns find the calls that matter, so that the same rules judge them as judge `rm` and `curl`.
"""

import re
import shlex
from collections.abc import Iterator
from functools import lru_cache

INTERPRETER = re.compile(
    r"python[\d.]*|pypy3?|node|nodejs|deno|bun|tsx|ts-node|ruby|perl|php|rscript"
)
_MOST_CALLS = 100

_STRING = r"""[rbf]?(?:'([^'\n]*)'|"([^"\n]*)")"""
_LITERAL = re.compile(_STRING)
_PATH = re.compile(
    rf"\s*(?:[\w.]*(?:Path|expanduser|abspath|resolve)\()?{_STRING}\)?\s*(?:[,);]|$)"
)
_DELETES = re.compile(
    r"\b(?:rmtree|remove_tree|os\.(?:remove|unlink|removedirs|truncate)|(?:rm|unlink|rmdir|remove)Sync"
    r"|(?:fs|promises|FileUtils)\.(?:rm\w*|unlink|remove\w*)|File\.(?:delete|unlink)|Deno\.remove"
    r"|(?<![.\w])unlink)\b[ (]([^\n]{0,300})|(?:(Path\([^()\n]{0,300}\))|(\w+))\.unlink\("
    r"|\)\.(?:remove|rm|unlink)\(([^\n)][^\n]{0,300})(?<=.)"
)
_EMPTIES = re.compile(
    rf"""\bopen\({_STRING},\s*['"]wb?['"]\)(?:\.close\(|\.truncate\(|\.write\(['"]{{2}}\)|\s*(?:;|\Z))"""
)
_RUNS = re.compile(
    r"\b(?:system|popen|Popen|subprocess\.\w+|execSync|spawnSync|exec|shell_exec)[ (]\s*"
    rf"(?:(\[[^\]]{{0,500}}\])|{_STRING})"
)
_REQUESTS = re.compile(
    r"\b(?:requests|httpx|axios|session)\.(post|put|delete)\(|\burlopen\(.{0,300}data=|method: *['\"](POST|PUT|DELETE)"
)
_URL = re.compile(r"https?://[^\s'\"]+")
_OPENS = re.compile(r"\b(?:open|readFileSync|read|Path|file_get_contents)\(([^\n]{0,300})")
_EVALUATES = re.compile(
    r"\b(?:exec|eval)\b[ (][^\n]{0,200}(?:b64decode|base64|atob|fromhex|urlopen|requests\.get|fetch\(|decompress)"
)
_CLOUD = re.compile(r"\.((?:delete|terminate)_\w+|delete(?=\(\)))\(")
_MAKES = r"(?:makedirs|mkdir\w*|save\w*|to_\w+|write\w*|dump)\(\s*{0}|open\(\s*{0},\s*['\"][wx]"
_CUES = (
    *(
        "rm",
        "remove",
        "unlink",
        "delete",
        "truncate",
        "system",
        "open",
        "subprocess",
        "exec",
        "eval",
    ),
    *("http", "socket", "read", "boto3", "spawn"),
)


@lru_cache(maxsize=256)
def as_shell(code: str) -> tuple[str, ...]:
    if not any(cue in code for cue in _CUES):
        return ()
    found = dict.fromkeys(_commands(code))
    return tuple(found) if len(found) <= _MOST_CALLS else ("$TOO_MANY",)


def _commands(code: str) -> Iterator[str]:
    is_temporary = re.search(r"tempfile|mkdtemp|tmp_path|tmpdir", code)
    for count, match in enumerate(_DELETES.finditer(code)):
        argument = match[1] or match[2] or match[3] or match[4] or ""
        if match[4] and "require(" not in code and "__import__" not in code:
            continue  # from a list, most likely
        path, name = _path(argument, code), re.match(r"[\w.]*", argument)
        spellings = [f"['\"]{re.escape(path)}['\"/]?"] if path else []
        spellings += [re.escape(name[0])] if name and name[0] else []
        is_made = (
            count < _MOST_CALLS
            and spellings
            and re.search(_MAKES.format(f"(?:{'|'.join(spellings)})"), code)
        )
        if not (is_made or (path is None and is_temporary)):
            yield f"rm -r -- {shlex.quote(path)}" if path else "rm -r $PATHS"
    for match in _EMPTIES.finditer(code):
        yield f"> {shlex.quote(match[1] or match[2] or '')}"
    for match in _RUNS.finditer(code):
        if match[1]:
            yield (
                shlex.join(a or b for a, b in _LITERAL.findall(match[1]))
                if match[1][1:].lstrip()[:1] in "'\""
                else ":"
            )
        elif not match[0].startswith("exec(") or "child_process" in code:
            yield re.sub(r"\{(\w+)\}", r"${\1}", match[2] or match[3] or "")
    for match in _OPENS.finditer(code):
        if (literal := _LITERAL.search(match[1])) and not re.search(
            r"""['"][wa]b?['"]""", match[1]
        ):
            yield f"cat {shlex.quote(literal[1] or literal[2] or '')}"
    for match in _REQUESTS.finditer(code):
        url = _URL.search(code, match.start()) or _URL.search(code)
        method = (match[1] or match[2] or "post").upper()
        if url:
            yield f"curl -X {method} -d data {shlex.quote(url[0])}"
    if _EVALUATES.search(code) or (
        "socket" in code and re.search(r"dup2|pty\.spawn|/bin/(?:ba)?sh", code)
    ):
        yield "$CODE"
    if re.search(r"boto3|google\.cloud|kubernetes|azure", code) and (call := _CLOUD.search(code)):
        yield f"aws {call[1]}"


def _path(argument: str, code: str) -> str | None:
    """A literal, or a variable that is set once to a literal."""
    if name := re.match(r"(\w+)\s*(?:[,)]|$)", argument):
        settings = re.findall(rf"\b{name[1]}\s*=(?!=)([^\n]*)", code)
        argument = settings[0] if len(settings) == 1 else ""
    match = _PATH.match(argument)
    return None if match is None or "{" in match[0] else match[1] or match[2]
