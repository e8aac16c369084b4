"""MkDocs hooks, for the parts of the reference that are generated from the code."""

import inspect
import re
import shutil
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import Any

import gymnasium as gym
import typer

from cco.experiments._cli.main import app

ROOT = Path(__file__).parents[1]


def on_startup(**_: Any) -> None:
    """Lay the source out as it is installed, since mkdocstrings cannot follow the mapping."""
    package = ROOT / "build" / "source" / "cco"
    shutil.rmtree(package, ignore_errors=True)
    ignore = shutil.ignore_patterns("__pycache__")
    shutil.copytree(ROOT / "cco", package, ignore=ignore)
    for layer in ("overseers", "environments", "experiments"):
        shutil.copytree(ROOT / layer, package / layer, ignore=ignore)


def on_page_markdown(markdown: str, **_: Any) -> str:
    parts = {"commands": commands, "environments": environments}
    return re.sub(r"<!-- generated: (\w+) -->", lambda m: "\n".join(parts[m[1]]()), markdown)


def environments() -> Iterator[str]:
    for spec in gym.registry.values():
        if spec.namespace == "cco":
            yield f"::: {str(spec.entry_point).replace(':', '.')}"
            yield f"    options: {{heading: {spec.id}, toc_label: {spec.id}}}\n"


def commands() -> Iterator[str]:
    group: Any = typer.main.get_command(app)
    for name, command in group.commands.items():
        yield f"## cco {name}\n\n{_text(inspect.cleandoc(command.help))}\n"
        shown = [option for option in command.params if not option.hidden]
        panels = list(dict.fromkeys(map(_panel, shown)))
        shown.sort(key=lambda option: panels.index(_panel(option)))
        for panel, options in groupby(shown, _panel):
            yield f"| {panel} | Meaning |\n|---|---|"
            yield from map(_row, options)
            yield ""


def _panel(option: Any) -> str:
    kind = "Arguments" if option.param_type_name == "argument" else "Options"
    return str(option.rich_help_panel or kind)


def _row(option: Any) -> str:
    is_argument = option.param_type_name == "argument"
    names = [option.name.upper()] if is_argument else option.opts + option.secondary_opts
    spelling = ", ".join(f"`{name}`" for name in names)
    if option.multiple or option.nargs < 0:
        spelling += " (repeatable)"
    meaning = _text(" ".join((option.help or "").split())).replace("|", "&#124;")
    if option.required:
        meaning += " Required."
    elif option.default is not None and option.default is not False:
        meaning += f" Default: `{option.default}`."
    return f"| {spelling} | {meaning} |"


def _text(help_text: str) -> str:
    """Help is plain text, apart from its code in backticks."""
    parts = help_text.replace("\\[", "[").split("`")
    parts[::2] = [re.sub(r"([*_\[])", r"\\\1", part).replace("<", "&lt;") for part in parts[::2]]
    return "`".join(parts)
