"""Finds a user's modules and all that they import, without running any of them."""

import ast
import importlib.util
import os
import site
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path

import cco

_INSTALLED = frozenset({"site-packages", "dist-packages"})


def find(name: str) -> ModuleSpec | None:
    if name in sys.modules:
        return getattr(sys.modules[name], "__spec__", None)
    if not all(part.isidentifier() for part in name.split(".")):
        return None
    if not (parent := name.rpartition(".")[0]):
        return importlib.util.find_spec(name)
    folders = getattr(find(parent), "submodule_search_locations", None)
    try:
        return PathFinder.find_spec(name, list(folders)) if folders else None
    except KeyError:  # a folder with no __init__.py, inside a package that is not imported yet
        inner = [os.path.join(folder, name.rpartition(".")[2]) for folder in folders or ()]
        spec = ModuleSpec(name, None, is_package=True)
        spec.submodule_search_locations = inner
        return spec


def source_of(name: str) -> Path | None:
    spec = find(name)
    return Path(spec.origin) if spec and spec.has_location and spec.origin else None


def is_library(name: str) -> bool:
    """Whether a module is Python's, ours or an installed package's, and so not the user's."""
    top = name.partition(".")[0]
    if name == "__main__" or (spec := find(top)) is None:
        return top in sys.builtin_module_names and name != "__main__"
    place = spec.origin or next(iter(spec.submodule_search_locations or ()), "")
    return place in ("built-in", "frozen") or in_library(place)


def in_library(path: str) -> bool:
    """A `.pth` file may add other installed packages, known only by their folder's name."""
    whole = os.path.abspath(path) + os.sep
    return whole.startswith(_library_folders()) or not _INSTALLED.isdisjoint(whole.split(os.sep))


@cache
def _library_folders() -> tuple[str, ...]:
    folders = [sysconfig.get_path(kind) for kind in ("stdlib", "platstdlib", "purelib", "platlib")]
    folders += [*site.getsitepackages(), site.getusersitepackages()]
    for package in (cco, cco.environments, cco.experiments, cco.overseers):
        folders += package.__path__
    return tuple(os.path.abspath(folder) + os.sep for folder in folders)


def follow(roots: Iterable[str], installed: set[str]) -> tuple[set[str], set[str], set[str]]:
    """The user's modules that these lead to, the libraries that they use, and their strings.

    The packages in `installed` count as the user's, wherever they are. The running script is
    left out, since it is edited to ask for more cells.
    """
    modules, libraries, texts = set[str](), set[str](), set[str]()
    waiting, seen = list(roots), {"", "__main__"}
    while waiting:
        if (name := waiting.pop()) in seen:
            continue
        seen.add(name)
        if (top := name.partition(".")[0]) not in installed and is_library(name):
            libraries.add(top)
            continue
        waiting.append(name.rpartition(".")[0])
        if (source := source_of(name)) is None:
            continue
        modules.add(name)
        package = name if source.stem == "__init__" else name.rpartition(".")[0]
        for node in _nodes(source):
            waiting += _imported(node, package)
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                texts.add(node.value)
    return modules, libraries - {"cco", *sys.stdlib_module_names}, texts


def _nodes(source: Path) -> Iterable[ast.AST]:
    """None for a compiled module, or for a broken one, which its import will report."""
    with suppress(OSError, SyntaxError, ValueError, RecursionError):
        if source.suffix == ".py":
            return ast.walk(ast.parse(source.read_bytes()))
    return ()


def _imported(node: ast.AST, package: str) -> Iterator[str]:
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        with suppress(ImportError):  # it points outside the package
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (module, *(f"{module}.{alias.name}" for alias in node.names))
