"""What someone who is waiting gets to see."""

import io
import sys

import numba

from cco import _jit
from cco.experiments import _terminal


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
