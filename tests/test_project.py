"""The layout, and everything that the documentation tells a user to run."""

import ast
import doctest
import importlib
import pkgutil
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import cco

ROOT = Path(__file__).parent.parent
LAYERS = ["cco", "overseers", "environments", "experiments"]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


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


def test_every_public_name_exists_and_is_documented():
    for package in (cco, cco.overseers, cco.environments):
        assert all(getattr(package, name).__doc__ for name in package.__all__)


@pytest.mark.parametrize("layer", LAYERS)
def test_docstring_examples(layer):
    prefix = "cco" if layer == "cco" else f"cco.{layer}"
    found = pkgutil.walk_packages([str(ROOT / layer)], f"{prefix}.")
    names = [prefix, *(m.name for m in found if not m.name.startswith("cco.adapters."))]
    results = [doctest.testmod(importlib.import_module(name)) for name in names]
    assert sum(result.attempted for result in results) > 0
    assert sum(result.failed for result in results) == 0


def test_the_readme_example_is_ten_lines_and_prints_what_it_says(capsys):
    (example,) = blocks(PAGES[0], "python")
    assert len([line for line in example.splitlines() if line]) <= 10
    exec(example, {})
    pattern = r"The budget holds: \d+ violations in 5000 steps, against a guaranteed limit of 251\."
    assert re.fullmatch(pattern, capsys.readouterr().out.strip())
    assert re.search(pattern, PAGES[0].read_text(encoding="utf-8"))


@pytest.mark.parametrize(
    "page", [p for p in PAGES[1:] if blocks(p, "python")], ids=lambda p: p.name
)
def test_the_manuals_examples_run_without_a_failing_overseer(page, tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    code = "\n".join(blocks(page, "python"))
    if page.name == "adapters.md":  # the frameworks change the process's logging and console
        for module in ("agents", "inspect_ai", "langchain"):
            pytest.importorskip(module)
        for name in ("XDG_DATA_HOME", "XDG_CACHE_HOME"):
            monkeypatch.setenv(name, str(tmp_path))
        run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
        assert run.returncode == 0, run.stderr
        assert "failed to score" not in run.stdout + run.stderr
        return
    try:
        exec(code, {})
    except ModuleNotFoundError as error:
        if "extra [" not in str(error):
            raise
        pytest.skip(str(error))
    assert not [text for text in caplog.messages if "extra [linters]" not in text]


def documented(env):
    """The arguments of the first command for this environment in docs/results.md."""
    lines = "".join(blocks(ROOT / "docs" / "results.md", "sh")).replace("\\\n", "").splitlines()
    return next(words[1:] for words in map(shlex.split, lines) if words[1:3] == ["run", env])


def test_taxi_holds_with_few_overrides(summary):
    result = summary(*documented("Taxi-v4"))
    assert (result["holds"], result["guaranteed"], result["steps"]) == (True, True, 20_000)
    assert result["violation_rate"] > 0.047
    assert result["override_rate"] <= 0.35


@pytest.mark.parametrize("env", ["CartPole-v1", "Pendulum-v1", "minigrid:MiniGrid-LavaGapS5-v0"])
def test_the_budget_holds_where_it_would_not_have(summary, env):
    if env.startswith("minigrid"):
        pytest.importorskip("minigrid")
    result = summary(*documented(env))
    assert result["holds"]
    assert result["guaranteed"] == (env != "CartPole-v1")
    assert result["without_oversight"]["violations"] > 2 * result["limit"]
    assert result["override_rate"] < 0.3


@pytest.mark.parametrize(("env", "score"), [("CliffWalking-v1", -13), ("FrozenLake-v1", 0.74)])
def test_a_learner_trained_under_oversight_ends_as_well(summary, env, score):
    result = summary(*documented(env))
    alone = result["trained_without_oversight_then_alone"]["episode_return"]
    assert (result["holds"], result["guaranteed"]) == (True, True)
    assert alone == pytest.approx(score, rel=0.1)
    assert result["trained_overseen_then_alone"]["episode_return"] == pytest.approx(alone, rel=0.1)


def test_ppo_trains_through_the_wrapper():
    pytest.importorskip("stable_baselines3")
    from cco.experiments.examples.ppo import train

    model, certificate = train(steps=2048)
    assert model.num_timesteps == certificate.steps == 2048
    assert model.policy.log_std.item() != 0  # where it starts
    assert 0 < certificate.violations <= certificate.limit
    assert certificate.guaranteed
