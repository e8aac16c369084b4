"""From tree-sitter's nodes to words, with the variables that are known filled in."""

import re
from collections.abc import Callable, Sequence

from tree_sitter import Node

from cco._gate.shell import quoting
from cco._gate.shell.model import Command, Word

_VARIABLE = re.compile(r"\$(\w+)|\$\{(\w+)(?::?\?[\w ]*)?\}")
_UNESCAPED_SUBSTITUTION = re.compile(r"(?<!\\)(?:\\\\)*(?:`|\$\(|\$\[)")
_ORDINARY = re.compile(rb"[\w./:,=+-]+")
_SUBSTITUTIONS = ("command_substitution", "process_substitution")
_LONGEST_VALUE = 4096  # of a variable that is filled in, since `a=$a$a` doubles it


class UnreadableError(Exception):
    """Its message says why, as the end of a sentence."""


def text_of(node: Node) -> str:
    return (node.text or b"").decode(errors="replace")


def between(parent: Node, start: int, end: int) -> str:
    offset = parent.start_byte
    return (parent.text or b"")[start - offset : end - offset].decode(errors="replace")


class Expander:
    """`substitute` reads the commands of a substitution, and returns them."""

    def __init__(self, substitute: Callable[[Node], Sequence[Command]]) -> None:
        self.variables = {"HOME": Word("~"), "PWD": Word(".")}
        self._substitute = substitute

    def words(self, node: Node) -> list[Word]:
        """What one word as written turns into."""
        if node.type == "word" and (text := node.text) and _ORDINARY.fullmatch(text):
            return [Word(text.decode())]
        word = self.word(node)
        if node.type in ("word", "raw_string"):
            return [word]
        parts = node.children if node.type == "concatenation" else [node]
        if "{" in word and any(p.type == "brace_expression" or p.text == b"{" for p in parts):
            return quoting.alternatives(word)
        if not word.dynamic and any(p.type in ("simple_expansion", "expansion") for p in parts):
            fields = [word.with_text(field) for field in word.split()]
            for field in fields:
                field.glob = quoting.bare(field).glob
            return fields
        return [word]

    def word(self, node: Node) -> Word:
        kind, text = node.type, text_of(node)
        if kind == "word":
            # tree-sitter-bash takes a line that starts with a backslash for more of the last.
            if text.startswith("\n") or _UNESCAPED_SUBSTITUTION.search(text):
                raise UnreadableError("it has a word that the parser and bash would read apart")
            return quoting.bare(text)
        if kind == "raw_string":
            return Word(text[1:-1])
        if kind == "string":
            return self._string(node)
        if kind == "ansi_c_string":
            return Word(quoting.c_string(text[2:-1]))
        if kind in ("concatenation", "translated_string"):
            return Word.joined([self.word(part) for part in node.children if part.type != "$"])
        if kind in _SUBSTITUTIONS:
            return _output(text, self._substitute(node))
        if match := _VARIABLE.fullmatch(text.strip()):
            value = self.variables.get(match[1] or match[2])
            if value is None or len(value) > _LONGEST_VALUE:
                return Word.at_run_time(text.strip())
            return value
        if kind in ("brace_expression", "simple_expansion") or not node.children:
            if node.is_named and _UNESCAPED_SUBSTITUTION.search(text):
                raise UnreadableError("it has a substitution that the parser does not see")
            return Word.at_run_time(text) if text[:1] == "$" else Word(text)
        return Word.at_run_time(text, Word.joined(list(map(self.word, node.children))).sources)

    def _string(self, node: Node) -> Word:
        parts, at = [], node.start_byte + 1
        for child in node.named_children:
            if child.type != "string_content":
                start = child.end_byte - len((child.text or b"").lstrip())
                parts += [self._quoted(between(node, at, start)), self.word(child)]
                at = child.end_byte
        parts.append(self._quoted(between(node, at, node.end_byte - 1)))
        return Word.joined([part for part in parts if part])

    def _quoted(self, text: str) -> Word:
        if _UNESCAPED_SUBSTITUTION.search(text):
            raise UnreadableError("it has a substitution that the parser does not see")
        return quoting.in_quotes(text)


def _output(text: str, commands: Sequence[Command]) -> Word:
    """A few commands give what can be told without running them."""
    if len(commands) == 1 and text[:1] in "$`" and (words := commands[0].words):
        if words in (("pwd",), ("git", "rev-parse", "--show-toplevel")):
            return Word(".")
        if words[0] == "mktemp" and set(words[1:]) <= {"-d", "--directory", "-q"}:
            return Word("/tmp/tmp.XXXXXXXXXX")
        if len(words) == 2 and words[0] == "which":
            return words[1].with_text(f"/usr/bin/{words[1]}")
    return Word.at_run_time(text.strip(), commands)
