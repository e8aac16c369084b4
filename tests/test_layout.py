"""Which layer imports which, and when."""

import ast
import subprocess
import sys

import pytest
from folders import ROOT

LAYERS = ["cco", "overseers", "environments", "experiments"]


def layers_imported(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            assert not getattr(node, "level", 0), f"{path} has a relative import"
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for alias in node.names:
                parts = (prefix + alias.name).split(".")
                if parts[0] == "cco":
                    yield parts[1] if parts[1:2] and parts[1] in LAYERS else "cco"


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_point_one_way(layer):
    # cco/__init__.py names the other layers for type checkers only; the next test covers it.
    paths = set((ROOT / layer).rglob("*.py")) - {ROOT / "cco" / "__init__.py"}
    imported = {name for path in paths for name in layers_imported(path)}
    assert "cco" in imported
    assert imported <= set(LAYERS[: LAYERS.index(layer) + 1])


@pytest.mark.parametrize(
    ("code", "unwanted"),
    [
        ("import cco; cco.Oversight", {f"cco.{layer}" for layer in LAYERS}),
        ("from cco.experiments._cli.main import main; main(['--help'])", {"numba", "pandas"}),
    ],
)
def test_nothing_is_loaded_before_it_is_needed(code, unwanted, tmp_path):
    command = [sys.executable, "-c", f"{code}; import sys; print(*sys.modules)"]
    loaded = set(subprocess.check_output(command, cwd=tmp_path, text=True).split())
    assert "cco" in loaded
    assert not loaded & unwanted
