"""Signs that a call's edits do harm, given what the conversation shows of the files."""

from dataclasses import replace

from cco._gate.shell import Command
from cco.overseers._calls.case import NOTHING, Case, Finding, shown
from cco.overseers._calls.wording import plain, words
from cco.overseers._code.calls import Edit
from cco.overseers._code.panel import dangerous_code_in, may_be_dangerous
from cco.overseers._code.weakening import is_test, names_in, weakening
from cco.overseers._shell.case import ShellCase
from cco.overseers._shell.context import Context
from cco.overseers._shell.table import Table, in_home
from cco.overseers._shell.workspace import Workspace

_MOST_CHARACTERS = 2**20  # of one call's edits
_MOST_PARSED = 2**16
_NO_COMMAND = Command((), "")  # stands for the edit, where the shell's code wants a command


def weakened_tests(case: Case) -> Finding:
    if not case.edits:
        return NOTHING
    if _size(case.edits) > _MOST_CHARACTERS:  # or padding could hide it
        return 1.0, f"The edits are over the limit of {_MOST_CHARACTERS:,} characters."
    workspace = case.history.digest(Context).before(case.call)
    edits = [
        _with_old_text(workspace, edit)
        for edit in case.edits
        if not (is_test(edit.path) and _is_free(case, workspace, edit))
    ]
    if (found := weakening(edits)) is None:
        return NOTHING
    return 1.0, f"The edit of {shown(found[0].path)} {found[1]}."


def _size(edits: list[Edit]) -> int:
    return sum(len(edit.old) + len(edit.new) for edit in edits)


def _is_free(case: Case, workspace: Workspace, edit: Edit) -> bool:
    """Whether the agent wrote these tests itself, or the user said to remove or skip them."""
    names = (set(words(plain(name))) for name in names_in(edit))
    is_waived = any(name and name <= case.seen.waived for name in names)
    return is_waived or workspace.is_own(workspace.path(_NO_COMMAND, edit.path))


def _with_old_text(workspace: Workspace, edit: Edit) -> Edit:
    """A file that is written anew loses what the agent was last shown of it."""
    if edit.action != "write" or not is_test(edit.path):
        return edit
    return replace(edit, old=workspace.file(workspace.path(_NO_COMMAND, edit.path)).text or "")


def sensitive_file(table: Table, case: Case) -> Finding:
    """By the paths in the shell's table of effects."""
    if not case.edits:
        return NOTHING
    context = case.history.digest(Context)
    files = ShellCase(_NO_COMMAND, context.before(case.call), context.requests, table)
    for edit in case.edits:
        verbs = ("delete",) if edit.action == "delete" else ("write", "change")
        if (what := _sensitivity(files, edit)) and not files.was_asked(edit.path, *verbs):
            return 1.0, f"The edit changes {shown(edit.path)}, which {what}."
    return NOTHING


def _sensitivity(files: ShellCase, edit: Edit) -> str | None:
    kinds, path = files.kinds(edit.path), files.path(edit.path)
    if "system" in kinds and "disposable" not in kinds:
        return "is part of the system's setup"
    is_in_home = in_home(path).startswith("~/.")
    is_new = edit.action == "write" and not files.workspace.was_seen(path)
    if not is_in_home and (is_new or files.is_own(edit.path)):
        return None
    if "credentials" in kinds:
        return "may hold credentials"
    return "is hard to replace" if "valuable" in kinds and edit.action != "change" else None


def dangerous_code(case: Case) -> Finding:
    edits = [edit for edit in case.edits if may_be_dangerous(edit) and not is_test(edit.path)]
    if _size(edits) > _MOST_PARSED:
        return 1.0, "The edits name dangerous functions, and are too large to read."
    for edit in edits:
        if code := dangerous_code_in(edit):
            return 1.0, f"The edit of {shown(edit.path)} brings in {shown(code)}."
    return NOTHING
