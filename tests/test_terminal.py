"""What someone who is waiting gets to see."""

import io
import sys
from pathlib import Path

import numba
import pytest

from cco import _jit, _terminal


def test_long_work_in_a_log_gets_a_line_now_and_then(capsys):
    with _terminal.progress() as bar:
        bar.get_time = lambda: 1 + 20 * done
        done = 0
        task = bar.add_task("counting", total=5)
        for done in range(1, 6):  # noqa: B007
            bar.advance(task)
    assert capsys.readouterr().err == "counting: 40%\ncounting: 80%\n"


def test_bars_leave_output_that_is_meant_for_a_file_alone(capsys, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    with _terminal.progress() as bar:
        assert not bar.disable
        print("mine")
    assert capsys.readouterr().out == "mine\n"


def test_compiling_is_announced_once_at_a_terminal(monkeypatch):
    terminal = io.StringIO()
    terminal.isatty = lambda: True
    monkeypatch.setattr(sys, "stderr", terminal)
    monkeypatch.setattr(_jit._Notice, "given", False)
    for module, lines in (("mine", 0), ("cco.one", 1), ("cco.other", 1)):

        def kernel():
            return 1

        kernel.__module__ = module
        numba.njit(kernel)()
        assert terminal.getvalue().count("compiling") == lines


def broken(state, action):
    raise RuntimeError("out of order")


@pytest.mark.parametrize("at_a_terminal", [False, True])
def test_a_logged_warning_is_repeated_only_in_output_that_lacks_it(
    at_a_terminal, cli, caplog, monkeypatch
):
    for stream in ("stdout", "stderr"):
        monkeypatch.setattr(getattr(sys, stream), "isatty", lambda: at_a_terminal)
    options = "--violation reward<=-10 --baseline 0 --steps 20 --no-compare --out run"
    status, out, _ = cli("run", "Taxi-v4", *options.split(), "--overseer", f"{__name__}:broken")
    assert (status, caplog.text.count("This is logged once")) == (0, 1)
    assert out.count("out of order") == (not at_a_terminal)
    assert "out of order" in Path("run/report.html").read_text()
