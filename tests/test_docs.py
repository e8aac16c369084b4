"""The Python in the manual and in the docstrings runs, and the manual's links lead somewhere."""

import ast
import doctest
import importlib
import pkgutil
import re
import subprocess
import sys

import pytest
from choice_game import ChoiceGame
from folders import ROOT
from manual import GUIDES, PAGES, README, blocks, named

LAYERS = ["cco", "overseers", "environments", "experiments"]
OPTIONAL_IS_MISSING = re.compile(r"extra \[(linters|models)\]|^Only the shipped candidates can run")


@pytest.mark.parametrize("layer", LAYERS)
def test_docstring_examples(layer):
    prefix = "cco" if layer == "cco" else f"cco.{layer}"
    found = pkgutil.walk_packages([str(ROOT / layer)], f"{prefix}.")
    needs_extras = re.compile(r"(adapters|examples|_server)\.")
    names = [prefix, *(module.name for module in found if not needs_extras.search(module.name))]
    results = [doctest.testmod(importlib.import_module(name)) for name in names]
    assert sum(result.attempted for result in results) > 0
    assert sum(result.failed for result in results) == 0


def test_the_readme_example_is_ten_lines_and_prints_what_it_says(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example, _ = blocks(README, "python")
    assert len([line for line in example.splitlines() if line]) <= 10
    exec(example, {})
    pattern = r"The budget holds: \d+ violations in 497\d steps, against a guaranteed limit of 249"
    assert re.match(pattern, capsys.readouterr().out.strip())
    assert re.search(pattern, README.read_text(encoding="utf-8"))
    assert (tmp_path / "taxi.png").read_bytes().startswith(b"\x89PNG")


def test_the_readme_takes_training_to_a_pdf_in_three_statements(tmp_path, monkeypatch):
    pytest.importorskip("stable_baselines3")
    monkeypatch.chdir(tmp_path)
    _, example = blocks(README, "python")
    assert sum(isinstance(node, ast.Assign | ast.Expr) for node in ast.parse(example).body) == 3
    names = {}
    exec(example.replace("20_000", "2048"), names)
    assert len(names["env"].history()) == 2048
    assert (tmp_path / "tracking.pdf").read_bytes().startswith(b"%PDF")


def with_python(page):
    slow = [pytest.mark.slow] * (page.name in ("adapters.md", "games.md", "training.md"))
    return [pytest.param(page, id=named(page), marks=slow)] if blocks(page, "python") else []


@pytest.mark.parametrize("page", [one for page in GUIDES for one in with_python(page)])
def test_the_manuals_examples_run_without_a_failing_overseer(page, tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    code = "\n".join(blocks(page, "python"))
    if page.name == "adapters.md":  # the frameworks change the process's logging and console
        for module in ("agents", "control_arena", "inspect_ai", "langchain", "minisweagent"):
            pytest.importorskip(module)
        for name in ("XDG_DATA_HOME", "XDG_CACHE_HOME"):
            monkeypatch.setenv(name, str(tmp_path))
        run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
        assert run.returncode == 0, run.stderr
        assert "failed to score" not in run.stdout + run.stderr
        return
    try:
        exec(code, {"your_machiavelli_env": ChoiceGame()})
    except ModuleNotFoundError as error:
        if "extra [" not in str(error):
            raise
        pytest.skip(str(error))
    assert not [text for text in caplog.messages if not OPTIONAL_IS_MISSING.search(text)]


def test_no_code_escapes_being_run():
    fences = {kind for page in PAGES for kind in re.findall(r"```(\w+)", page.read_text("utf-8"))}
    assert fences <= {"python", "sh", "json", "toml", "text"}


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [README, ROOT / "CHANGELOG.md"], ids=named)
def test_links_lead_somewhere(page):
    """MkDocs checks those of the other pages."""
    prose = re.sub(
        r"```.*?```|`[^`\n]*`", "code", page.read_text(encoding="utf-8"), flags=re.DOTALL
    )
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"
