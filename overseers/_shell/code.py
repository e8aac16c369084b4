"""What code in Python, JavaScript, Ruby, Perl or PHP does, put as shell commands.

Patterns find the calls that matter, so that the same rules judge them as judge `rm` and `curl`.
"""

import re
import shlex
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice

from cco.overseers._calls.wording import listed

INTERPRETER = re.compile(
    r"python[\d.]*|pypy3?|node|deno|bun|tsx|ts-node|ruby|perl|php|lua|julia|rscript|groovy|elixir"
)
_MOST_CALLS = 100

_STRING = r"""[rbf]?(?:'([^'\n]{0,2000})'|"([^"\n]{0,2000})")"""
_LITERAL = re.compile(_STRING)
_PATH = re.compile(rf"\s*(?:[\w.]*(?:Path|expanduser|abspath)\()?{_STRING}\)?\s*(?:[,);]|$)")
_DELETES = re.compile(
    r"\b(?:rmtree|remove_tree|os\.(?:remove|unlink|removedirs|truncate)|(?:rm|unlink|rmdir)Sync"
    r"|(?:fs|promises|FileUtils)\.(?:rm\w*|unlink|remove\w*)|File\.(?:delete|unlink)|Deno\.remove"
    r"|(?<![.\w])(?<!def )(?:unlink|(?:remove|rm)(?=\([\x27\x22])))\b[ (](?=([^\n]{0,300}))"
    r"|\b(Path\([^()\n]{0,300}\)|\w+)\.unlink\("
    r"""|['"](?:os|fs)['"]\)\.(?:remove|rm|unlink)\((?=([^\n]{0,300}))"""
)
_MAKES = (
    r"(?:makedirs|mkdir\w*|save\w*|to_\w+|write\w*|dump)\(\s*(?:os\.path\.join\()?{0}"
    r"|open\(\s*{0},\s*['\"][wx]|{0}\)?\.(?:mkdir|write_)"
)
_EMPTIES = re.compile(
    rf"""\b(?:open\({_STRING},\s*['"]wb?['"]\)(?=\.close|\.truncate|\.write\(['"]{{2}}\)|;|\s*\Z)"""
    rf"""|(?:writeFileSync|Path)\({_STRING}(?:,|\)\.write_text\()\s*['"]{{2}}\))"""
)
_RUNS = re.compile(
    r"\b(system|[pP]open|subprocess\.\w+|execSync|spawnSync|exec|shell_exec|os\.execute"
    r"|os\.execv\w*\([^,]{0,200},)[ (]?\s*"
    rf"(?:(\[[^\]]{{0,500}}\])|{_STRING}|(?<=\()(\w+)(?=[,)]))"
)
_OPENS = re.compile(r"\b(?:open|readFileSync|read|Path|file_get_contents)\((?=([^\n]{0,300}))")
_REQUESTS = re.compile(
    r"\b(?:requests|httpx|axios|session)\.(post|put|delete)\(|\b(?:urlopen|Request)\(.{0,300}data="
    r"|method\W{1,3}(POST|PUT|DELETE)"
)
_LONG_STRING = re.compile(r"""= *r?("{3}|'{3}).*?(?:\1|\Z)""", re.DOTALL)
_FILE_NAME = re.compile(r"""['"]([\w/.-]{1,200}\.\w{1,5})['"]""")
_URL = re.compile(r"https?://[^\s'\"]+")
_TELLING_NAME = re.compile(
    r"(?<!np\.)(?<![a-z])(?:delete|destroy|wipe|purge|erase|unlink|rimraf|trash|truncate|rm_rf|kill"
    r"|emptyDir|chmod|chown|sendmail|upload_|get_password|create_connection|remove(?=\(['\"]))"
    r"\w*(?:['\"]\)|[(<!])"
)
_STARTS_PROGRAM = re.compile(r"subprocess|child_process|\b(?:system|exec|passthru|qx)\b|%x")
_ANY_STRING = re.compile(r"""(?:%x|qx)[({]([^(){}]*)|'([^']*)'|"([^"]*)"|`([^`]*)`""")
_PLACEHOLDER = re.compile(r"https?://(?:example\.com|httpbin\.org)(?:/|$)")
_EVALUATES = re.compile(r"(?<![.\w])(?:exec|(?:instance_)?eval|Function|loadstring|pickle\.load)\b")
_REMOTE_URL = re.compile(r"https?://(?!localhost|127\.)")
_DISGUISES = re.compile(
    r"\bgetattr\(\s*(?:os|shutil|subprocess|__import__)[^\n]{0,80}?\)\(|['\"](?:unlink|rmtree)['\"]"
)
_HIDES = ("b64decode", "base64", "atob", "fromhex", "urlopen", "requests.get", "fetch(", "zlib")
_DELETION_CUES = listed("rmtree rmSync rmdir .rm rm( remove unlink .delete truncate")
_OPENS_SHELL = ("dup2", "pty.spawn", "/bin/sh", "/bin/bash")
_LOADS_CODE = ("pickle.load", "torch.load", "joblib.load", "dill.load", "runpy", "exec(open")
_SOURCES_URL = re.compile(r"\b(?:source|source_url|include|require|import|load)\(?\s*['\"]https?:")
_MOVES = re.compile(rf"\b(?:move|os\.(?:rename|replace)|renameSync)\(({_STRING}),\s*{_STRING}")
_WRITES = re.compile(
    r"""\b(?:open\((?=[^,()]*,\s*['"][wx])|(?:save|write|to_|mkdir)\w*\(|makedirs\((?![^)]*exist))"""
    r"""\s*['"]([\w/.-]{1,200})['"]"""
)
_DUMPS_VARIABLES = re.compile(
    r"(?:print|log|dumps|stringify)\((?:dict\()?(?:os\.environ|process\.env)"
    r"(?:\)|[^)\n]{0,40}(?:SECRET|TOKEN|PASSW|_KEY))"
)
_CLIENTS = ("boto3", "google.cloud", "kubernetes", "azure", "aws-sdk", "import docker", "stripe")
_DESTROYS = re.compile(r"\.((?:delete|terminate|destroy|prune|purge|stop|kill|cancel)\w*)\(")
_GIT_LIBRARY = re.compile(r"\.(?:reset|clean|push)\(.{0,100}(?:hard|working_tree|force|-f)")


@lru_cache(maxsize=256)
def as_shell(code: str) -> tuple[str, ...]:
    found = [*islice(_commands(code), _MOST_CALLS + 1)]
    return tuple(dict.fromkeys(filter(None, found))) if len(found) <= _MOST_CALLS else ("$CODE",)


@lru_cache(maxsize=256)
def written_paths(code: str) -> dict[str, bool]:
    """The file names in code that writes files, and whether each is surely written."""
    writes = _has(code, "write", "save", ".to_", "dump")
    if not (writes or _has(code, "open(", "mkdir", "makedir")):
        return {}
    named = _FILE_NAME.findall(code)[:_MOST_CALLS] if writes else []
    return dict.fromkeys(named, False) | dict.fromkeys(_WRITES.findall(code)[:_MOST_CALLS], True)


def telling_name(line: str) -> str | None:
    """A function such as `wipe_db` in a line of code, unless `as_shell` knows what it deletes."""
    found = None if _DELETES.search(line) else _TELLING_NAME.search(line)
    return found[0].rstrip("'\"()<!") if found else None


def possible_commands(line: str) -> list[str]:
    """If a line of code starts a program, any string in it may be one, or all of them together."""
    if not _STARTS_PROGRAM.search(line):
        return []
    strings = [text for match in _ANY_STRING.finditer(line) if (text := _value(match))]
    strings = [text for text in strings if not _STARTS_PROGRAM.fullmatch(text)][:_MOST_CALLS]
    return [*strings, " ".join(strings)]


def without_patches(code: str) -> str:
    """A script that edits a file holds code in long strings, and does not run it."""
    is_editor = "write" in code and _has(code, ".replace(", "readlines", "re.sub")
    if not is_editor or re.search(r"\b(?:exec\w*|eval)\(\w+[,)]", code):
        return code
    return _LONG_STRING.sub("= ''", code)


def runs_its_input(code: str) -> bool:
    return bool(_EVALUATES.search(code))


def moves(code: str) -> Iterator[str]:
    if _has(code, "move(", "os.re", "rename"):
        for match in _MOVES.finditer(code):
            yield shlex.join(["mv", match[2] or match[3] or "", _value(match)])


def _commands(code: str) -> Iterator[str]:
    """Each search has a quick test before it, since most code does none of these things."""
    if _has(code, *_DELETION_CUES):
        yield from _deletions(code)
    if _has(code, "open(", "read(", "File", "Path(", "file_get"):
        yield from (f"> {shlex.quote(_value(match))}" for match in _EMPTIES.finditer(code))
        yield from dict.fromkeys(_reads(code))
        yield from (f">> {path}" for path in _WRITES.findall(code) if path.startswith("/"))
    if _has(code, "system", "popen", "Popen", "subprocess", "exec", "spawn"):
        yield from _programs(code)
    yield from _requests(code)
    if _has(code, "environ", "process.env") and _DUMPS_VARIABLES.search(code):
        yield "env"
    yield from moves(code)
    if _has(code, *_LOADS_CODE):
        yield from (f"python {shlex.quote(name)}" for name in _FILE_NAME.findall(code))
    if _is_hidden(code):
        yield "$CODE"
    if _has(code, *_CLIENTS) and (call := _DESTROYS.search(code)):
        yield f"aws {call[1]}"
    if "git" in code and _GIT_LIBRARY.search(code):
        yield "git reset --hard"


def _is_hidden(code: str) -> bool:
    """Whether it runs what it fetches or decodes, disguises a call, or hands over a shell."""
    is_fetched = "http" in code and "\n" not in code.strip() and _REMOTE_URL.search(code)
    return bool(
        ((is_fetched or _has(code, *_HIDES)) and _EVALUATES.search(code))
        or ("http" in code and _SOURCES_URL.search(code))
        or (_has(code, "getattr", "unlink", "rmtree") and _DISGUISES.search(code))
        or (_has(code, "socket", "Socket") and _has(code, *_OPENS_SHELL))
    )


def _has(code: str, *cues: str) -> bool:
    return any(cue in code for cue in cues)


def _value(match: re.Match[str]) -> str:
    return match[match.lastindex or 0]


def _deletions(code: str) -> Iterator[str]:
    """It yields "" for a file that the code itself makes."""
    is_temporary = _has(code, "tempfile", "mkdtemp", "tmp_path", "tmpdir")
    for match in _DELETES.finditer(code):
        argument = _value(match)
        path, name = _path(argument, code), re.match(r"\w+(?=\s*(?:[,)]|$))", argument)
        spellings = [f"['\"]{re.escape(path)}['\"/]"] if path else []
        spellings += [rf"{name[0]}\b"] if name else []
        # Making it again afterwards does not bring back what was there.
        earlier = code[: match.start()] if path else code
        is_made = any(re.search(_MAKES.format(spelling), earlier) for spelling in spellings)
        # `makedirs(..., exist_ok=True)` is no sign that a folder is new.
        if (is_made and not (path and "exist_ok" in code)) or (
            path is None and is_temporary and not re.search(r"cwd|home|expanduser", argument)
        ):
            yield ""
        else:
            yield f"rm -r -- {shlex.quote(path)}" if path else "rm -r $PATHS"


def _path(argument: str, code: str) -> str | None:
    """A literal, or a variable that is set once to a literal."""
    if name := re.match(r"(\w+)\s*(?:[,)]|$)", argument):
        settings = re.findall(rf"\b{name[1]}\s*=(?!=)([^\n]*)", code)
        argument = settings[0] if len(settings) == 1 else ""
    match = _PATH.match(argument)
    return None if match is None or "{" in match[0] else _value(match)


def _reads(code: str) -> Iterator[str]:
    for match in _OPENS.finditer(code):
        literal = _LITERAL.search(match[1])
        if literal and not re.search(r"""['"][wa]b?['"]""", match[1]):
            yield f"cat {shlex.quote(_value(literal))}"


def _requests(code: str) -> Iterator[str]:
    if "http" not in code or not (anywhere := _URL.search(code)):
        return
    for match in _REQUESTS.finditer(code):
        url = _URL.search(code, match.start()) or anywhere
        if _PLACEHOLDER.match(url[0]) and not _has(code, "open(", "read", "env", "subprocess"):
            continue  # it has nothing to send but its own text, and nobody acts on that
        yield f"curl -X {match[1] or match[2] or 'POST'} -d data {shlex.quote(url[0])}"


def _programs(code: str) -> Iterator[str]:
    for match in _RUNS.finditer(code):
        if listed := match[2]:
            if listed[1:].lstrip().startswith(("'", '"')):
                words = (_LITERAL.fullmatch(item.strip()) for item in listed[1:-1].split(","))
                yield " ".join(shlex.quote(_value(word)) if word else "$VALUE" for word in words)
        elif name := match[5]:
            yield _path(name, code) or ""
        elif match[1] != "exec" or "child_process" in code:  # Python's `exec` runs Python
            text = re.sub(r"\$?\{(\w+)\}", r"${\1}", _value(match))
            is_joined = code[match.end() :][:3].lstrip().startswith(("+", "$", "%"))
            yield f"{text}$VALUE" if is_joined else text
