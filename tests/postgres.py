"""A real PostgreSQL server of our own, and a real PgBouncer, on 127.0.0.1."""

import os
import shutil
import socket
import subprocess
import tempfile
import time
import uuid
from contextlib import contextmanager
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
        self.port = _free_port()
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

    @contextmanager
    def pooled(self, url, connections):
        """The URL of that database behind PgBouncer in transaction mode."""
        if not (program := shutil.which("pgbouncer") or shutil.which("/usr/sbin/pgbouncer")):
            pytest.skip("needs PgBouncer (Debian: pgbouncer)")
        settings = Path(self.folder, f"{(port := _free_port())}.ini")
        settings.write_text(
            f"[databases]\n* = host=127.0.0.1 port={self.port} user=cco\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            f"auth_type = any\npool_mode = transaction\ndefault_pool_size = {connections}\n"
            "server_round_robin = 1\n"
        )
        settings.chmod(0o644)
        with subprocess.Popen([program, "--quiet", settings], user=self.user) as pooler:
            try:
                while not _is_listening(port):
                    assert pooler.poll() is None, "PgBouncer did not start"
                    time.sleep(0.05)
                yield url.replace(f":{self.port}/", f":{port}/")
            finally:
                pooler.kill()

    def _run(self, program, *arguments):
        command = [self.programs / program, "-D", f"{self.folder}/data", *arguments]
        subprocess.run(command, cwd=self.folder, user=self.user, check=True, capture_output=True)


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def _is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
