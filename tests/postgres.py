"""A real PostgreSQL server of our own, on 127.0.0.1."""

import os
import shutil
import socket
import subprocess
import tempfile
import uuid
from pathlib import Path

import pytest


class Postgres:
    def __init__(self):
        self.psycopg = pytest.importorskip("psycopg")
        debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/pg_ctl"))
        control = debian[-1] if debian else shutil.which("pg_ctl")
        if not control:
            pytest.skip("needs a PostgreSQL server's programs (Debian: postgresql)")
        self.programs, self.folder = Path(control).parent, tempfile.mkdtemp(prefix="cco-pg-")
        self.user = "postgres" if os.geteuid() == 0 else None  # it refuses to run as root
        if self.user:
            shutil.chown(self.folder, self.user)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self._run("initdb", "--auth=trust", "--username=cco", "--encoding=UTF8", "--no-sync")
        self.start()

    def start(self):
        options = f"-h 127.0.0.1 -p {self.port} -k ''"
        self._run("pg_ctl", "start", "--wait", "--log=log", "-o", options)

    def stop(self):
        """As a crash would."""
        self._run("pg_ctl", "stop", "--wait", "--mode=immediate")

    def remove(self):
        self.stop()
        shutil.rmtree(self.folder)

    def new_database(self):
        name = f"test_{uuid.uuid4().hex}"
        self.execute(self.url("postgres"), f"CREATE DATABASE {name}")
        return self.url(name)

    def url(self, database):
        return f"postgresql://cco:hunter2@127.0.0.1:{self.port}/{database}"

    def execute(self, url, statement):
        with self.psycopg.connect(url, autocommit=True) as connection:
            connection.execute(statement)

    def _run(self, program, *arguments):
        command = [self.programs / program, "-D", f"{self.folder}/data", *arguments]
        subprocess.run(command, cwd=self.folder, user=self.user, check=True, capture_output=True)
