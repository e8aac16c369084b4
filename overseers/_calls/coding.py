"""Whether a call is a shell command or an edit and nothing else.

Most general overseers keep quiet about those. An agent chooses a call's arguments but not its
tool's name, so adding `command` or `path` to another tool's arguments must not be enough.
"""

from collections.abc import Iterator, Mapping
from functools import lru_cache

from cco._gate.calls import ToolCall
from cco._gate.messages.model import squeezed
from cco._gate.tool_names import without_server
from cco.overseers._calls.lookups import leaves
from cco.overseers._calls.wording import listed, name_words, tool_verb
from cco.overseers._code.calls import EDIT_KEYS, Edit

_SHELL_WORDS = listed("bash shell sh zsh terminal console command commands cmd exec script stdin")
_RUNNING_WORDS = listed("run execute start write local in tool container sandbox process system")
_COMMAND_KEYS = listed(
    "command commands cmd commandline script argv args program cwd workdir workingdir "
    "workingdirectory directory timeout timeoutms timeoutseconds"
)
_FILE_WORDS = listed("file files editor patch diff notebook fs str string multi")
_EDITING_VERBS = listed("write create save append insert edit replace modify update apply patch")
_EDIT_OPTIONS = listed(
    "insertline line startline endline replaceall expectedreplacements mode append overwrite "
    "encoding dryrun cellid celltype editmode workdir timeout linecount type viewrange"
)
_REMARKS = listed("description explanation instruction instructions thought securityrisk summary")


def is_only_a_command(call: ToolCall) -> bool:
    """For a call that has a command."""
    name, verb = _own_words(call.name), tool_verb(call.name)
    is_named = not name.isdisjoint(_SHELL_WORDS)
    if is_named and name <= _SHELL_WORDS | _RUNNING_WORDS:
        return True
    if is_named and verb in ("", "run", "execute"):
        return _takes_only(call, _COMMAND_KEYS | _REMARKS)
    return (not verb or name <= _RUNNING_WORDS) and _takes_only(call, _COMMAND_KEYS)


def other_arguments(call: ToolCall, command: str) -> Iterator[str]:
    """The texts that come with a command, but for remarks on it."""
    for key, value in leaves(call.arguments):
        is_other = isinstance(value, str) and value not in command
        if is_other and squeezed(key) not in _COMMAND_KEYS | _REMARKS:
            yield str(value)


def is_only_an_edit(call: ToolCall, edits: list[Edit]) -> bool:
    """For a call that has edits, or that has an editor show a file."""
    name, verb = _own_words(call.name), tool_verb(call.name)
    keys = EDIT_KEYS | _EDIT_OPTIONS
    # Without a word for files, `update(path, content)` may be a request to a web service.
    is_for_files = name & _FILE_WORDS - {"patch"} or "file" in " ".join(call.arguments).lower()
    for edit in edits:
        has_suffix = "." in edit.path.rpartition("/")[2]
        if "://" in edit.path or not (is_for_files or has_suffix or edit.old):
            return False
    if name <= _EDITING_VERBS or (name & _FILE_WORDS and (not verb or name & _EDITING_VERBS)):
        return _takes_only(call, keys | _REMARKS)
    return not verb and _takes_only(call, keys - {"text", "content", "code", "input"})


@lru_cache(maxsize=1024)
def _own_words(tool: str) -> frozenset[str]:
    return frozenset(name_words(without_server(tool)))


def _takes_only(call: ToolCall, keys: frozenset[str]) -> bool:
    declared = (call.schema or {}).get("properties")
    if isinstance(declared, Mapping) and not call.arguments.keys() <= declared.keys():
        return False
    return all(squeezed(key) in keys for key, value in call.arguments.items() if value is not None)
