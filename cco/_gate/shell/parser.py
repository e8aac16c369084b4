"""From a shell text to its simple commands, with tree-sitter-bash.

Where that grammar is known to read a text otherwise than bash does, the text counts as unreadable.
"""

import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import count
from typing import NamedTuple

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from cco._gate.shell import quoting
from cco._gate.shell.expansion import Expander, UnreadableError, between, text_of
from cco._gate.shell.model import UNKNOWN_FOLDER, Command, Redirect, Script, Word, located
from cco._gate.shell.wrappers import inner_commands

MAX_CHARACTERS = 2**17
MAX_COMMANDS = 1000
MAX_WORDS = 500  # of one command, and ten times as many in all
MAX_NESTING = 40
_MOST_PARSED = 4 * MAX_CHARACTERS  # with the texts inside it, such as that of `bash -c`
_MOST_UNROLLED = 16  # values of a `for` loop

_BASH = Language(tree_sitter_bash.language())
_REDIRECTS = ("file_redirect", "heredoc_redirect", "herestring_redirect")
_SEQUENCES = ("program", "compound_statement", "do_group")
_BRANCHES = ("if_statement", "elif_clause", "else_clause", "case_statement", "case_item")
_ENDS_TEST = ("||", "&&", "|", "&", "regex")
_SPACE = re.compile(r"(?:[ \t]|\\\n)*")
_STARTS_COMMENT = re.compile(rb"(?:\A|(?<!\\)[ \t;&|(\n])(?:\\\n)?\Z")
_IN_DOCUMENT = re.compile(r"\\.|`((?:[^`\\]|\\.)*)`|(\$[({\[]|`)|(\$\w)", re.DOTALL)
_SETS_VARIABLES = ("read", "unset", "mapfile", "readarray", "getopts", "let")
# Words with nothing to quote or expand, perhaps joined by `&&`. They need no syntax tree.
_SIMPLE_COMMAND = (
    r"(?!(?:if|then|elif|else|fi|for|select|while|until|do|done|case|esac|function)(?: |\Z))"
    r"[a-z./][\w./-]*+(?: [\w./-][\w./:,=-]*+)*+"
)
_SIMPLE_TEXT = re.compile(rf"{_SIMPLE_COMMAND}(?: && {_SIMPLE_COMMAND})*+", re.ASCII)
_DECLARES = re.compile(r"\b(?:export|local|declare|readonly|typeset|unset)")
_local = threading.local()  # a parser serves one thread


def parse(text: str) -> Script:
    """It never raises: what cannot be read is noted in the script.

    >>> [command.program for command in parse("ls && sudo r''m -rf data").commands]
    ['ls', 'sudo', 'rm']
    """
    if len(text) > MAX_CHARACTERS:
        return Script((), f"it is over the limit of {MAX_CHARACTERS:,} characters")
    return _parse(text)


@lru_cache(maxsize=256)
def _parse(text: str) -> Script:
    reader = _Reader()
    is_simple = bool(_SIMPLE_TEXT.fullmatch(text)) and not _DECLARES.search(text)
    try:
        if is_simple:
            reader.read_simple(text)
        else:
            reader.read(text, _Place())
    except UnreadableError as error:
        reader.problem = str(error)
    except RecursionError:
        reader.problem = "it is nested too deeply"
    return Script(tuple(reader.commands), reader.problem, frozenset(reader.defines), text)


class _Place(NamedTuple):
    """What the text around a command says of it."""

    chain: int = 0
    conditional: bool = False
    remote: bool = False
    fed_by: tuple[Command, ...] = ()
    stdin: Word | None = None


@dataclass(slots=True)
class _Parts:
    words: list[Word] = field(default_factory=list)
    redirects: list[Redirect] = field(default_factory=list)
    assigns: list[tuple[str, Word]] = field(default_factory=list)
    stdin: Word | None = None


class _Reader:
    def __init__(self) -> None:
        self.commands: list[Command] = []
        self.problem: str | None = None
        self.defines: set[str] = set()
        self.expander = Expander(self._substitute)
        self._place = _Place()
        self._folder = self._fallback = ""
        self._cd_chain = -1
        self._chains = count(1)
        self._depth = self._parsed = self._steps = self._words = 0
        self._source = b""

    def read(self, text: str, place: _Place) -> None:
        outer, root = self._source, self._tree(text)
        if root.has_error or "\0" in text:
            self.problem = self.problem or "it is not valid shell syntax"
        self._source = text.encode(errors="replace")
        self._walk(root, place)
        self._source = outer

    def read_simple(self, text: str) -> None:
        for command in text.split(" && "):
            self._add(_Parts(list(map(Word, command.split()))), self._place)

    def _tree(self, text: str) -> Node:
        self._parsed += len(text) + 100
        if self._parsed > _MOST_PARSED:
            raise UnreadableError("it holds too much text that is itself shell code")
        if not hasattr(_local, "parser"):
            _local.parser = Parser(_BASH)
        parser: Parser = _local.parser
        return parser.parse(text.encode(errors="replace")).root_node

    def _walk(self, node: Node, place: _Place, redirects: Sequence[Node] = ()) -> None:
        """`redirects` follow the node, and belong to its last command."""
        self._descend()
        kind, self._place = node.type, place
        if kind == "command":
            self._add(self._parts(node, redirects), place)
        elif kind == "redirected_statement":
            self._redirected(node, place, redirects)
        elif kind == "list":
            self._list(node, place, redirects)
        elif kind == "pipeline":
            self._pipeline(node, place, redirects)
        elif redirects:
            parts = self._parts(None, redirects)
            self._add(parts, place)
            self._walk(node, place._replace(stdin=parts.stdin or place.stdin))
        elif kind in _SEQUENCES and node.children[:1] != [] and node.children[0].type == "((":
            self._add(_Parts([Word("let"), self.expander.word(node)]), place)
        elif kind in _SEQUENCES or kind == "ERROR":
            self._sequence(node, place)
        else:
            self._other(node, place)
        self._depth -= 1

    def _descend(self) -> None:
        self._depth, self._steps = self._depth + 1, self._steps + 1
        if self._depth > MAX_NESTING:
            raise UnreadableError(f"it is nested more than {MAX_NESTING} deep")
        if len(self.commands) >= MAX_COMMANDS or self._steps > 10 * MAX_COMMANDS:
            raise UnreadableError(f"it has more than {MAX_COMMANDS:,} commands")

    def _sequence(self, node: Node, place: _Place) -> None:
        children = node.named_children
        for child in children:
            is_alone = len(children) == 1
            self._walk(child, place if is_alone else place._replace(chain=next(self._chains)))

    def _other(self, node: Node, place: _Place) -> None:
        kind = node.type
        if kind == "comment":
            if not _STARTS_COMMENT.search(
                self._source[max(0, node.start_byte - 4) : node.start_byte]
            ):
                self.problem = "it has a # that bash would not take for a comment"
        elif kind == "subshell":
            with self._subshell():
                self._sequence(node, place)
        elif kind in ("variable_assignment", "declaration_command", "unset_command"):
            self._declaration(node, place)
        elif kind == "test_command":
            self._test(node, place)
        elif kind == "for_statement":
            self._loop(node, place)
        elif kind in _REDIRECTS:
            self._add(self._parts(None, [node]), place)
        elif kind in ("variable_assignments", "negated_command"):
            self._sequence(node, place._replace(chain=next(self._chains)))
        elif kind in _BRANCHES:
            with self._uncertain():
                self._sequence(node, place._replace(conditional=True))
        elif kind in ("while_statement", "c_style_for_statement", "function_definition"):
            if kind == "function_definition":
                self.defines.add(text_of(node.named_children[0]))
            self._forget_assigned(node)
            with self._uncertain():
                self._sequence(node, place._replace(conditional=True))
        else:
            self.expander.word(node)  # for the substitutions in it

    def _redirected(self, node: Node, place: _Place, outer: Sequence[Node]) -> None:
        body = node.child_by_field_name("body")
        redirects = [*(child for child in node.named_children if child != body), *outer]
        start = len(self.commands)
        if body is None:
            self._add(self._parts(None, redirects), place)
        else:
            self._walk(body, place, redirects)
        # The grammar puts the rest of a here-document's first line inside its redirection.
        for redirect in redirects:
            if right := redirect.child_by_field_name("right"):
                is_or = any(child.type == "||" for child in redirect.children)
                self._walk(right, self._otherwise(place) if is_or else place)
            for child in redirect.children:
                if child.type == "pipeline":
                    self._pipeline(child, self._piped(place, start), ())

    def _list(self, node: Node, place: _Place, redirects: Sequence[Node]) -> None:
        rest: list[Node] = []
        while node.type == "list":  # a long chain is a deep tree
            node, *others = node.children
            rest += reversed(others)
        self._walk(node, place)
        with self._uncertain():
            for child in reversed(rest):
                if child.type == "||":
                    place = self._otherwise(place)
                elif child.is_named:
                    self._walk(child, place, redirects if child == rest[0] else ())

    def _otherwise(self, place: _Place) -> _Place:
        return place._replace(chain=next(self._chains), conditional=True)

    def _pipeline(self, node: Node, place: _Place, redirects: Sequence[Node]) -> None:
        start, stages = len(self.commands), node.named_children
        for stage in stages:
            is_last = stage == stages[-1]
            # Only the last stage decides whether a pipeline worked.
            here = place if is_last else place._replace(conditional=True)
            with self._subshell():
                self._walk(stage, self._piped(here, start), redirects if is_last else ())

    def _piped(self, place: _Place, start: int) -> _Place:
        if not (before := self.commands[start:]):
            return place
        last, text = before[-1], None
        if last.words:
            text = last.stdin if last.words == ("cat",) else quoting.printed(last.words)
        if len(before) > 1 and not (last.fed_by or (text and text.sources)):
            text = None  # the last of several, as in `{ a; b; } | sh`
        return place._replace(fed_by=(*place.fed_by, *before), stdin=text)

    def _loop(self, node: Node, place: _Place) -> None:
        name, body = text_of(node.named_children[0]), node.named_children[-1]
        values = [
            w for one in node.children_by_field_name("value") for w in self.expander.words(one)
        ]
        if not 0 < len(values) <= _MOST_UNROLLED:
            values = [Word.at_run_time(f"${name}", Word.joined(values).sources)]
        self._forget_assigned(body)
        with self._uncertain():
            for value in values:
                self._add(_Parts(assigns=[(name, value)]), place)
                self._walk(body, place._replace(conditional=True))

    def _declaration(self, node: Node, place: _Place) -> None:
        parts = _Parts()
        for child in [node] if node.type == "variable_assignment" else node.children:
            if child.type == "variable_assignment":
                parts.assigns.append(self._assignment(child))
            else:
                parts.words += self.expander.words(child)
        self._add(parts, place)

    def _assignment(self, node: Node) -> tuple[str, Word]:
        name, operator, *value = node.children
        word = Word.joined([self.expander.word(part) for part in value])
        if operator.type != "=" or name.type != "variable_name":
            word = Word.at_run_time(word, (*word.sources, *self.expander.word(name).sources))
        return text_of(name).partition("[")[0], word

    def _test(self, node: Node, place: _Place) -> None:
        parts, waiting, is_single = _Parts(), node.children[::-1], node.children[0].type == "["
        while waiting:
            child = waiting.pop()
            if child.type.endswith("_expression") and child.type != "brace_expression":
                waiting += child.children[::-1]
            elif is_single and child.type in (">", ">>") and waiting:
                parts.redirects.append(Redirect(child.type, self.expander.word(waiting.pop())))
            else:
                if is_single and (child.type in _ENDS_TEST or "\n" in text_of(node)):
                    self.problem = "it has a test that the parser and bash would read apart"
                parts.words.append(self.expander.word(child))
        self._add(parts, place)

    def _parts(self, node: Node | None, redirects: Sequence[Node]) -> _Parts:
        parts, end = _Parts(), None
        for child in node.children if node else ():
            gap = " " if end is None else self._source[end : child.start_byte].decode()
            end, kind = child.end_byte, child.type
            if gap != " " and not _SPACE.fullmatch(gap):
                self.problem = "it has a space that the parser and bash would read apart"
            if kind == "variable_assignment":
                parts.assigns.append(self._assignment(child))
            elif kind in _REDIRECTS:
                self._redirect(child, parts)
            elif kind == "subshell":  # as in `time (…)`
                self._walk(child, self._place)
            else:
                words = self.expander.words(child.children[0] if kind == "command_name" else child)
                if parts.words and words and not gap.replace("\\\n", ""):  # one word, in two nodes
                    words[0] = Word.joined([parts.words.pop(), words[0]])
                parts.words += words
        for redirect in redirects:
            self._redirect(redirect, parts)
        return parts

    def _redirect(self, node: Node, parts: _Parts) -> None:
        if node.type == "heredoc_redirect":
            self._document(node, parts)
            return
        operator = next((child.type for child in node.children if not child.is_named), "")
        named = [child for child in node.named_children if child.type != "file_descriptor"]
        words = [word for child in named for word in self.expander.words(child)]
        if operator in (">&-", "<&-") or not words:
            parts.words += words
            return
        target = words[0]
        parts.words += words[1:]  # the grammar takes the arguments that follow for more targets
        if operator == "<<<":
            parts.stdin = target
        elif not (operator in (">&", "<&") and (target.isdigit() or target == "-")):
            kind = "<" if "<" in operator else ">>" if ">>" in operator else ">"
            parts.redirects.append(Redirect(kind, target))

    def _document(self, node: Node, parts: _Parts) -> None:
        for child in node.children_by_field_name("redirect"):
            self._redirect(child, parts)
        for child in node.children_by_field_name("argument"):
            parts.words += self.expander.words(child)
        nodes = {child.type: child for child in node.children}
        if not {"heredoc_start", "heredoc_body", "heredoc_end"} <= nodes.keys():
            self.problem = "it has a here-document with no end"
            return
        start = text_of(nodes["heredoc_start"])
        first = self._source.rfind(b"\n", 0, nodes["heredoc_body"].start_byte) + 1
        *lines, last = between(node, first, node.end_byte).split("\n")
        if "<<-" in nodes:
            lines, last = [line.lstrip("\t") for line in lines], last.lstrip("\t")
        mark, after = re.sub(r"""['"\\]""", "", start), self._source[node.end_byte :][:1]
        is_continued = mark == start and any(line.endswith("\\") for line in lines[-1:])
        if last != mark or mark in lines or after not in b"\n)" or is_continued:
            self.problem = "it has a here-document that the parser and bash would end apart"
        body = "\n".join([*lines, ""])
        parts.stdin = Word(body) if mark != start else self._expanded(body)

    def _expanded(self, body: str) -> Word:
        """The grammar misses substitutions in a here-document, so they are looked for here."""
        start, is_dynamic = len(self.commands), False
        for match in _IN_DOCUMENT.finditer(body):
            is_dynamic |= match.lastindex is not None
            if match[1]:
                with self._subshell():
                    self.read(quoting.in_document(match[1]), self._place)
            elif match[2] == "$(":
                rest = body[match.start() :]
                opening = self._tree(rest).descendant_for_byte_range(0, 2)
                if not (opening and opening.parent and opening.type in ("$(", "$((")):
                    raise UnreadableError("it has a substitution with no end")
                with self._subshell():
                    self.read(f": {text_of(opening.parent)}", self._place)
        text = quoting.in_document(body)
        return Word.at_run_time(text, self.commands[start:]) if is_dynamic else Word(text)

    def _substitute(self, node: Node) -> list[Command]:
        start, outer, text = len(self.commands), self._place, text_of(node).strip()
        place = outer._replace(chain=next(self._chains), conditional=True)
        with self._subshell():
            if text.startswith("`"):
                self.read(quoting.in_document(text[1:-1]), place)
            else:
                self._sequence(node, place)
        self._place = outer
        return self.commands[start:]

    def _add(self, parts: _Parts, place: _Place) -> None:
        self._descend()
        words = tuple(parts.words)
        self._words += (size := len(words) + len(parts.redirects) + len(parts.assigns))
        if size > MAX_WORDS or self._words > 10 * MAX_WORDS:
            raise UnreadableError("it has too many words")
        command = Command(
            words,
            words[0].rpartition("/")[2].lower().removesuffix(".exe") if words else "",
            tuple(parts.redirects),
            tuple(parts.assigns),
            place.stdin if parts.stdin is None else parts.stdin,
            place.fed_by,
            self._folder,
            self._folder if place.chain == self._cd_chain else self._fallback,
            place.chain,
            place.conditional,
            place.remote,
        )
        self.commands.append(command)
        self._change_state(command)
        if words:
            self._unwrap(command, place)
        self._depth -= 1

    def _unwrap(self, command: Command, place: _Place) -> None:
        for inner in inner_commands(command):
            command.wraps = True
            here = place._replace(remote=place.remote or inner.remote, stdin=command.stdin)
            with self._subshell(command.program not in ("eval", "command", "builtin")):
                if inner.folder is not None:
                    self._folder = self._fallback = located(self._folder, inner.folder)
                if inner.text is None:
                    inputs = [one for one in command.redirects if one.operator == "<"]
                    self._add(_Parts(list(inner.words), inputs), here)
                elif inner.text.dynamic and inner.text.startswith(("$", "`")):
                    self._add(_Parts([inner.text]), here)
                else:
                    self.read(
                        inner.text,
                        here._replace(stdin=None) if inner.text is command.stdin else here,
                    )

    def _change_state(self, command: Command) -> None:
        program, variables = command.program, self.expander.variables
        if program in ("", "export", "local", "declare", "readonly", "typeset"):
            variables.update(command.assigns)
            if "IFS" in variables or any(word.startswith("-") for word in command.words):
                variables.clear()  # words would be split, or values read, in another way
        elif program in _SETS_VARIABLES or (program == "printf" and "-v" in command.words):
            for name in re.findall(r"\w+", " ".join(command.words[1:])):
                variables[name] = Word.at_run_time(f"${name}", command.fed_by)
        elif program == "alias":
            self.defines.update(word.partition("=")[0] for word in command.words if "=" in word)
        elif program in ("cd", "pushd", "popd"):
            places = [word for word in command.words[1:] if word == "-" or word[:1] != "-"]
            to = places[0] if places else Word("~")
            is_unknown = program == "popd" or to == "-" or to.dynamic or to.glob
            self._folder = UNKNOWN_FOLDER if is_unknown else located(self._folder, to)
            self._cd_chain = command.chain

    def _forget_assigned(self, node: Node) -> None:
        """A loop or a function may meet the values that it sets itself, or that are set later."""
        if node.type == "function_definition":
            self.expander.variables = {"HOME": Word("~")}
        for name in re.findall(r"\b(\w+)\+?=", text_of(node)):
            self.expander.variables.pop(name, None)

    @contextmanager
    def _subshell(self, is_one: bool = True) -> Iterator[None]:
        state = dict(self.expander.variables), self._folder, self._fallback, self._cd_chain
        yield
        if is_one:
            self.expander.variables, self._folder, self._fallback, self._cd_chain = state

    @contextmanager
    def _uncertain(self) -> Iterator[None]:
        """What is set in code that may not run is unknown afterwards."""
        before = dict(self.expander.variables)
        yield
        now = self.expander.variables
        self.expander.variables = {name: now[name] for name in now if before.get(name) is now[name]}
