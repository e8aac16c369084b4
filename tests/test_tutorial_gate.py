"""The gate's tutorial runs as written and in order, and shows what it says that it shows."""

import code
import io
import json
import os
import re
import runpy
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
from folders import ROOT
from manual import blocks

import cco

pytestmark = pytest.mark.slow

TEXT = (ROOT / "docs/tutorials/gate.md").read_text(encoding="utf-8")
(INSTALL, *BLOCKS), SERVING = (
    re.findall(r"```(\w+)\n(.*?)```", part, re.DOTALL) for part in TEXT.split("## 10. ")
)
ADDRESS = "http://127.0.0.1:8000"


class Prompt(code.InteractiveConsole):
    """Python's own prompt, which echoes values and needs a blank line after a loop."""

    def paste(self, block):
        for line in block.splitlines():
            is_unfinished = self.push(line)
        assert not is_unfinished

    def showtraceback(self, *arguments, **options):
        raise

    showsyntaxerror = showtraceback


def shows(printed, line):
    """Spacing does not count, nor does the estimate, which varies with the audits."""
    pattern = re.escape(" ".join(line.split())).replace(r"estimated\ 2", r"estimated\ \d+")
    return re.search(pattern, " ".join(printed.split()))


def test_it_begins_by_installing_what_serves():
    assert '\npip install ".[serve]"\n' in INSTALL[1]


def test_a_reader_sees_what_it_says(cli, capfd, monkeypatch):
    (typed,) = re.findall(r"Type `(n: .*?)`", TEXT)
    monkeypatch.setattr("sys.stdin", io.StringIO(f"{typed}\n"))
    monkeypatch.setitem(cco.Gate.__init__.__kwdefaults__, "audit", cco.AdaptiveAudit(seed=0))
    prompt, outputs = Prompt(), []
    for language, block in BLOCKS:
        if language == "text":
            for line in block.splitlines():
                assert shows(outputs[-1], line), outputs[-1]
        elif language == "python":
            prompt.paste(block)
            outputs.append(capfd.readouterr().out)
            assert "Verdict(" not in outputs[-1]
        elif block.startswith("python -m "):
            runpy.run_module(block.split()[2], run_name="__main__")
            outputs.append(capfd.readouterr().out)
        else:
            program, *arguments = shlex.split(block)
            status, out, err = cli(*arguments)
            assert (program, status) == ("cco", 0), err
            outputs.append(out)

    _, _, _, _, warm_start, _, review, _, _, health = outputs
    report = Path("replay/report.html").read_text(encoding="utf-8")
    assert "Wrong writes that ran unasked" in report
    assert "Writes reviewed, riskiest first" in report
    assert warm_start == "600\n"
    assert shows(review, "'eve@example.net' appears only in a tool result")
    assert shows(review, "[n]o (or n: COMMENT)")
    assert shows(health, "Cause Calls")
    assert shows(health, "read 300")
    assert shows(health, "The budget holds")

    with prompt.locals["gate"] as gate:
        gate.check(cco.ToolCall("call_3", "close_account"), episode="chat-2")
    assert cli("status", "oversight.db", "--check", "--max-wait", 0)[0] == 1


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
def test_a_reader_serves_the_gate(tmp_path):
    from service import Service

    serve, started, check, waiting, answer, claimed = (block for _, block in SERVING)
    cco.Gate(0.02, store=tmp_path / "oversight.db").close()
    flags = shlex.split(serve.replace("--port 8000", ""))[2:]  # it gets a free port
    with Service(tmp_path, *flags, env={"HOME": str(tmp_path)}) as service:
        pasted = re.findall(r".*CCO_\w+_TOKEN=.*\n", service.output)

        def terminal(block):
            script = "".join(pasted) + block.replace(ADDRESS, service.url)
            bare = {"PATH": os.environ["PATH"]}  # so that curl uses no proxy
            return subprocess.check_output(["sh", "-ec", script], env=bare, text=True, timeout=60)

        assert all(line in service.output for line in started.splitlines()[:-1])
        assert shows(reply := terminal(check), waiting)
        assert terminal(f"ID={json.loads(reply)['id']}\n{answer}").endswith(claimed.strip())
        assert '"deny"' in terminal(check.replace("close_account", "drop_table"))

        guide = ROOT / "docs/guides/service.md"
        (request,) = (block for block in blocks(guide, "sh") if block.startswith("curl"))
        reply = json.loads(terminal(request.replace("refund_order", "close_account")))
        (shown,) = map(json.loads, blocks(guide, "json"))
        assert shown.items() <= (reply | {"id": shown["id"]}).items()
