"""The gate's tutorial runs as written and in order, and shows what it says that it shows."""

import io
import re
import runpy
import shlex
from pathlib import Path

import pytest
from folders import ROOT

import cco

pytestmark = pytest.mark.slow

TEXT = (ROOT / "docs/tutorials/gate.md").read_text(encoding="utf-8")
INSTALL, *BLOCKS = re.findall(r"```(\w+)\n(.*?)```", TEXT, re.DOTALL)


def shows(printed, line):
    """Spacing does not count, and `...` stands for a number that varies."""
    pattern = re.escape(" ".join(line.split())).replace(re.escape("..."), r"\d+")
    return re.search(pattern, " ".join(printed.split()))


def test_it_begins_by_installing_no_extra():
    assert "\npip install .\n" in INSTALL[1]


def test_a_reader_sees_what_it_says(cli, capfd, monkeypatch):
    (typed,) = re.findall(r"Type `(.*?)`", TEXT)
    monkeypatch.setattr("sys.stdin", io.StringIO(f"{typed}\n"))
    monkeypatch.setitem(cco.Gate.__init__.__kwdefaults__, "audit", cco.AdaptiveAudit(seed=0))
    names, outputs = {}, []
    for language, block in BLOCKS:
        if language == "text":
            for line in block.splitlines():
                assert shows(outputs[-1], line), outputs[-1]
        elif language == "python":
            exec(block, names)
            outputs.append(capfd.readouterr().out)
        elif block.startswith("python -m "):
            runpy.run_module(block.split()[2], run_name="__main__")
            outputs.append(capfd.readouterr().out)
        else:
            program, *arguments = shlex.split(block)
            status, out, err = cli(*arguments)
            assert (program, status) == ("cco", 0), err
            outputs.append(out)

    _, _, replay, _, warm_start, _, review, _, _, health = outputs
    assert shows(replay, "Untrained panel 1.00")
    report = Path("replay/report.html").read_text(encoding="utf-8")
    assert "Wrong writes that ran unasked" in report
    assert "Writes asked about, riskiest first" in report
    assert warm_start == "600\n"
    assert shows(review, "'eve@example.net' appears only in a tool result")
    assert shows(health, "read 300")
    assert shows(health, "The budget holds")

    with names["gate"] as gate:
        gate.check(cco.ToolCall("call_3", "close_account"), episode="chat-2")
    assert cli("status", "oversight.db", "--check", "--max-wait", 0)[0] == 1
