"""A library may change its private names in any release, so using one calls for an upper bound."""

import ast
import sys
import tomllib

import pytest
from folders import ROOT
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

SOURCE = [
    path
    for layer in ("cco", "overseers", "environments", "experiments")
    for path in (ROOT / layer).rglob("*.py")
]
PACKAGES = {"agents": "openai-agents", "minisweagent": "mini-swe-agent", "sklearn": "scikit-learn"}
# Private attributes, options and keys, whose owner no import shows.
OTHER_USES = {
    "_add_info": "gymnasium",
    "_saved_kwargs": "gymnasium",
    "_nrt": "numba",
    "_attn_implementation": "transformers",
    "_builder_fun": "control-arena",
    "__pregel_": "langgraph",
}


def private_names(code):
    """Other libraries' private names that the code imports, or reads from what it imports."""
    nodes, imported, names = list(ast.walk(ast.parse(code))), {}, set()
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            imported |= {one.asname or one.name: prefix + one.name for one in node.names}
            names |= {prefix + one.name for one in node.names}
    for node in nodes:
        if isinstance(node, ast.Attribute):
            first, *rest = ast.unparse(node).split(".")
            if first in imported and all(part.isidentifier() for part in rest):
                names.add(".".join([imported[first], *rest]))
    return {
        name
        for name in names
        if name.split(".")[0] not in {"cco", *sys.stdlib_module_names}
        and any(part.startswith("_") and not part.endswith("__") for part in name.split("."))
    }


def is_bounded(package, requirements):
    """Whether it is required, and has an upper bound wherever it is."""
    own = [one for one in map(Requirement, requirements) if one.name == package]
    return bool(own) and all(
        any(part.operator in ("<", "<=", "==", "~=") for part in one.specifier) for one in own
    )


@pytest.mark.slow
def test_a_library_whose_private_names_are_used_has_an_upper_bound():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    lists = [project["dependencies"], *project["optional-dependencies"].values()]
    requirements = [line for lines in lists for line in lines]
    uses = {}
    for path in SOURCE:
        code = path.read_text(encoding="utf-8")
        uses |= {name: package for name, package in OTHER_USES.items() if name in code}
        for name in private_names(code):
            module = name.split(".")[0]
            uses[name] = PACKAGES.get(module, canonicalize_name(module))
    assert {name: one for name, one in uses.items() if not is_bounded(one, requirements)} == {}


@pytest.mark.parametrize(
    ("code", "found"),
    [
        ("from typer._click import Context", {"typer._click.Context"}),
        ("def late():\n    from trl import _hidden as shown", {"trl._hidden"}),
        ("import sklearn.utils._tags", {"sklearn.utils._tags"}),
        ("import numpy as np\nnp._core", {"numpy._core"}),
        ("import os, numpy\nfrom cco._gate import runs\nos._exit, numpy.__version__", set()),
    ],
)
def test_private_names_are_found(code, found):
    assert private_names(code) == found


def test_a_bound_must_stand_in_every_extra():
    assert is_bounded("peft", ["peft>=0.18,<1", "trl>=1"])
    assert not is_bounded("peft", ["peft>=0.18,<1", "peft>=0.18"])
    assert not is_bounded("peft", ["trl>=1,<2"])
