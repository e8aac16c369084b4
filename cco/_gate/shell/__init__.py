"""Shell commands, read as text. Nothing here runs one."""

from cco._gate.shell.model import Command, Redirect, Script, Word
from cco._gate.shell.parser import parse
from cco._gate.shell.tools import command_of, folder_of, is_plain_shell_call

__all__ = [
    "Command",
    "Redirect",
    "Script",
    "Word",
    "command_of",
    "folder_of",
    "is_plain_shell_call",
    "parse",
]
