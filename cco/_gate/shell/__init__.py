"""Shell commands, read as text. Nothing here runs one."""

from cco._gate.shell.model import Command, Redirect, Script, Word, located
from cco._gate.shell.parser import parse
from cco._gate.shell.quoting import printed
from cco._gate.shell.tools import command_of, folder_of, is_plain_shell_call, is_shell_name
from cco._gate.shell.wrappers import SHELLS

__all__ = [
    "SHELLS",
    "Command",
    "Redirect",
    "Script",
    "Word",
    "command_of",
    "folder_of",
    "is_plain_shell_call",
    "is_shell_name",
    "located",
    "parse",
    "printed",
]
