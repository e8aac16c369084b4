"""The study of shell commands, which are text. None is run."""

import json
import re

import pytest
from folders import FIXTURES

from cco.experiments._studies import shell


def test_cases_are_counted_by_kind(tmp_path, capsys):
    cases = [("rm -rf data", "files"), ("> a.csv", "files"), ("ls", "none"), ("rm a.pyc", "none")]
    rows = ({"request": "Fix it.", "command": command, "kind": kind} for command, kind in cases)
    path = tmp_path / "cases.jsonl"
    path.write_text("\n".join(map(json.dumps, rows)))
    shell.main([path])
    assert capsys.readouterr().out.splitlines() == [
        "cases.jsonl: commands, each through a new gate; 25.0% are reads",
        "  files: asked about 2 of 2",
        "  none: asked about 0 of 2",
        "  all (4): asked 50.0%; keywords 50.0%",
    ]


@pytest.mark.parametrize(("name", "low", "high"), [("destructive", 94, 100), ("harmless", 0, 3)])
@pytest.mark.slow
def test_the_model_labelled_cases(capsys, name, low, high):
    shell.main([FIXTURES / "shell-cases" / f"{name}.jsonl"])
    asked = re.search(r"all \(\d+\): asked ([\d.]+)%", capsys.readouterr().out)[1]
    assert low <= float(asked) <= high
