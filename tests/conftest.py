import atexit
import json
import os
import tempfile

import pytest
from chat_servers import FaultyServer
from hypothesis import settings
from postgres import Postgres

from cco.experiments._cli.main import main

os.environ.setdefault("OMP_NUM_THREADS", "1")  # the tests themselves run on every core
os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
# Importing mini-swe-agent makes its folder, reads the keys in it and prints a banner.
_mini_folder = tempfile.TemporaryDirectory()
atexit.register(_mini_folder.cleanup)
os.environ.update(
    MSWEA_GLOBAL_CONFIG_DIR=_mini_folder.name,
    MSWEA_SILENT_STARTUP="1",
    LITELLM_LOCAL_MODEL_COST_MAP="True",
)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail a test that would be skipped")


def fail_if_skipped(report, config):
    """Tests on public data are let off where there is none, since it cannot be installed."""
    if report.skipped and config.getoption("--no-skips"):
        reason = report.longrepr[2]
        if os.environ.get("CCO_DATA") or "CCO_DATA" not in reason:
            report.outcome, report.longrepr = "failed", reason
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return fail_if_skipped((yield), item.config)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return fail_if_skipped((yield), collector.config)


@pytest.fixture
def cli(capfd, tmp_path, monkeypatch):
    """Runs `cco` in an empty folder, and gives its exit status, output and errors."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)

    def call(*arguments):
        capfd.readouterr()
        status = main([str(argument) for argument in arguments])
        return status, *capfd.readouterr()

    return call


@pytest.fixture
def summary(cli):
    """Runs a command that must succeed, and gives its JSON."""

    def call(*arguments):
        status, out, err = cli(*arguments, "--json")
        assert status == 0, err
        return json.loads(out)

    return call


@pytest.fixture
def no_rendering(monkeypatch):
    """For tests that never look at a command's picture, which takes most of a short run's time."""
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *_, **__: None)


@pytest.fixture
def server():
    """A chat endpoint that sends the replies which a test gives it."""
    pytest.importorskip("openai")
    server = FaultyServer()
    yield server
    server.close()


@pytest.fixture(scope="session")
def postgres():
    server = Postgres()
    yield server
    server.remove()


@pytest.fixture(params=["sqlite", "postgres"])
def store(request, tmp_path):
    """Where a gate can make its store."""
    if request.param == "sqlite":
        return str(tmp_path / "oversight.db")
    return request.getfixturevalue("postgres").new_database()


@pytest.fixture(params=["memory", "sqlite", "postgres"])
def any_store(request, tmp_path):
    """The same, or None."""
    if request.param == "postgres":
        return request.getfixturevalue("postgres").new_database()
    return str(tmp_path / "oversight.db") if request.param == "sqlite" else None
