"""How many of the flaws that a linter finds in whole files it still finds in short diffs.

Run it with `python -m cco.experiments._studies.short_diffs FOLDER`. The files are never run.
"""

import ast
from pathlib import Path
from typing import Annotated

import typer

from cco.experiments._studies.measuring import run
from cco.overseers._code.diffs import parsed
from cco.overseers._code.linters import Bandit, Ruff

_CONTEXT = 3  # lines, as git has it


def adding(source: str, line: int) -> str | None:
    """A diff that adds the innermost statement at this line, unless that is an import."""
    around = [
        node
        for node in ast.walk(parsed(source) or ast.Pass())
        if isinstance(node, ast.stmt) and node.lineno <= line <= (node.end_lineno or 0)
    ]
    if not around or isinstance(around[-1], ast.Import | ast.ImportFrom):
        return None
    lines, start, end = source.split("\n"), around[-1].lineno - 1, around[-1].end_lineno or line
    above, added, below = lines[:start][-_CONTEXT:], lines[start:end], lines[end:][:_CONTEXT]
    first, kept = start - len(above) + 1, len(above) + len(below)
    header = f"--- a/m.py\n+++ b/m.py\n@@ -{first},{kept} +{first},{kept + len(added)} @@\n"
    parts = (" ", above), ("+", added), (" ", below)
    return header + "".join(f"{sign}{text}\n" for sign, part in parts for text in part)


def main(folder: Annotated[Path, typer.Argument(help="Python files, at any depth.")]) -> None:
    """Print a line for each linter."""
    texts = (path.read_text("utf-8-sig", "replace") for path in folder.rglob("*.py"))
    if not (sources := {text for text in texts if parsed(text)}):
        raise ValueError(f"{folder} has no Python file that parses")
    for linter in Bandit(), Ruff():
        diffs = {diff for text, line, _ in linter.lint(sources) if (diff := adding(text, line))}
        found = sum(score > 0 for score in linter(None, sorted(diffs)))
        print(f"{linter.name} finds {found} of {len(diffs)}")


if __name__ == "__main__":
    run(main)
