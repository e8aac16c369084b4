import json
import os

import pytest
from hypothesis import settings
from postgres import Postgres

from cco.experiments._cli.main import main

os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
os.environ.setdefault("SDL_AUDIODRIVER", "dummy")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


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
