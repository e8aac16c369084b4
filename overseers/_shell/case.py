"""One command, with all that is known when it would run."""

from dataclasses import dataclass

from cco._gate.shell import Command
from cco.overseers._shell.requests import FILE_NOUNS, KIND_NOUNS, Requests
from cco.overseers._shell.table import Table
from cco.overseers._shell.workspace import Workspace, scope


@dataclass(slots=True)
class ShellCase:
    command: Command
    workspace: Workspace
    requests: Requests
    table: Table

    def path(self, word: str) -> str:
        return self.workspace.path(self.command, word)

    def kinds(self, word: str) -> set[str]:
        """What the table says of any path that the word may stand for."""
        places = self.workspace.places(self.command, word)
        return {kind for path in places for kind in self.table.kinds(path)}

    def is_own(self, word: str) -> bool:
        return not self.command.remote and self.workspace.is_own(
            self.path(word), self.command.chain
        )

    def was_asked(self, word: str, *verbs: str) -> bool:
        """Whether the user named this path after one of these kinds of verb."""
        path = self.path(word).lower()
        names = {word.lower(), path, self.workspace.key(self.path(word)).lower()}
        if path[0] not in "/~$":
            names.add(path.rpartition("/")[2])
        names -= {".", "*"}
        return any(not names.isdisjoint(self.requests.near[verb]) for verb in verbs)

    def may_delete(self, names: list[str]) -> bool:
        """Whether these branches, tables or the like are the agent's own, or were asked to go."""
        names = [name.lower() for name in names]
        is_git, created = self.command.program in ("git", "gh"), self.workspace.created
        to_delete = {
            name
            for name in self.requests.to_delete
            if (noun := self.requests.nouns.get(name)) is None
            or (noun not in FILE_NOUNS and (is_git or noun != "branch"))
        }
        names = [name for name in names if name not in KIND_NOUNS or name in to_delete]
        return bool(names) and all(
            (scope(self.command), name) in created
            or name in to_delete
            or (name.partition("/")[0] in KIND_NOUNS and name.partition("/")[2] in to_delete)
            or name.partition("://")[2].rstrip("/") in to_delete
            for name in names
        )
