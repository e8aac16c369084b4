"""Runs pytest on throwaway copies of a repository, within limits, and in bubblewrap if it works."""

import json
import os
import selectors
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path
from subprocess import DEVNULL, PIPE, STDOUT, Popen
from threading import Event
from typing import Any, NamedTuple

from cco.environments._swe.patching import Tree, write

_STARTUP_SECONDS = 60
_REPORT_BYTES = 64 * 2**20
_PIPES: dict[str, Any] = {"stdin": DEVNULL, "stdout": PIPE, "stderr": STDOUT}
_SYSTEM = "/usr /bin /sbin /lib /lib32 /lib64 /nix/store /etc/alternatives /etc/ld.so.cache"
_INSTALLATION = ("bin", "lib", "lib64", "pyvenv.cfg", "share/zoneinfo")

# These two run in the user's interpreter, which may be old, and need not have cco.
_PROBE = """
import importlib.util, json, site, sys
del sys.path[0]
if not importlib.util.find_spec("pytest"):
    sys.exit("it has no pytest")
print(json.dumps([sys.executable, site.getuserbase(), [sys.prefix, sys.base_prefix], sys.path]))
"""
_DRIVER = """
import sys
del sys.path[0]  # nothing is imported from the copy until pytest is loaded
import gc, importlib, json, os, resource, signal, threading, time
with open("job.json") as file:
    job = json.load(file)
def tell(*words):
    os.write(int(sys.argv[1]), (json.dumps(words) + "\\n").encode())
def limit(kind, most):
    hard = resource.getrlimit(kind)[1]
    resource.setrlimit(kind, (most if hard < 0 else min(most, hard),) * 2)
def watch_memory():
    while resource.getrusage(resource.RUSAGE_SELF).ru_maxrss <= job["memory"]:
        time.sleep(0.02)
    tell("limit", "memory")
limit(resource.RLIMIT_CORE, 0)
limit(resource.RLIMIT_FSIZE, job["file_size"])
if sys.platform != "darwin":  # which does not enforce it
    limit(resource.RLIMIT_AS, job["memory"])
gc.disable()
import pytest, _pytest.config
for name in _pytest.config.default_plugins:  # once, for all the runs
    importlib.import_module("_pytest." + name)
getattr(gc, "freeze", int)()
gc.enable()

class Reporter:
    @pytest.hookimpl(tryfirst=True)
    def pytest_load_initial_conftests(self):
        tell("ready")
    def pytest_collectreport(self, report):
        if not report.passed:
            tell("test", run, report.nodeid, report.outcome)
    def pytest_collection_modifyitems(self, items):
        stems = {name.split("[")[0] for name in tests or ()}
        def wanted(parts):
            return any("::".join(parts[:n + 1]) in stems for n in range(len(parts)))
        items[:] = [i for i in items if not tests or wanted(i.nodeid.split("[")[0].split("::"))]
        for item in items:
            tell("test", run, item.nodeid, "collected")
    def pytest_runtest_logreport(self, report):
        if report.when == "call" or not report.passed:
            tell("test", run, report.nodeid, report.outcome)
    def pytest_exception_interact(self, call):
        if call.excinfo.errisinstance(MemoryError):
            tell("limit", "memory")

signal.signal(signal.SIGALRM, lambda *_: os.killpg(0, signal.SIGKILL))
signal.alarm(int(job["time"]) + 10)  # in case the caller was killed
if not job["bare"]:  # the repository's own plugins load before the hook above
    tell("ready")
for run, tests in enumerate(job["tests"]):
    try:
        child = os.fork()
    except OSError as error:
        tell("broken")
        sys.exit(error)
    if not child:
        if sys.platform == "darwin":
            threading.Thread(target=watch_memory, daemon=True).start()
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        os.chdir(str(run))
        sys.path[:0] = roots = [p for p in map(os.path.abspath, (".", "src")) if os.path.isdir(p)]
        os.environ["PYTHONPATH"] = ":".join(roots + [os.environ["PYTHONPATH"]])
        files = sorted({name.split("::")[0] for name in tests or ()})
        options = "-qs --tb=line --rootdir=. --maxfail=0 --continue-on-collection-errors"
        if job["bare"]:
            options += " -p no:cacheprovider --assert=plain"
        arguments = options.split() + ["./" + name for name in files if os.path.exists(name)]
        if tests == [] or pytest.main(arguments, [Reporter()]) in (0, 1, 5):
            tell("finished", run)
        os._exit(0)
    status = os.waitpid(child, 0)[1]
    if os.WIFSIGNALED(status) and os.WTERMSIG(status) == signal.SIGXFSZ:
        tell("limit", "file size")
"""


class SandboxError(RuntimeError):
    """The tests of `cco/SWE-v0` could not be run, which says nothing about the patch."""


@dataclass(frozen=True)
class Limits:
    time: float
    memory: int
    output: int
    file_size: int


class Report(NamedTuple):
    results: list[dict[str, str] | None]  # by test, for each run; None if it was cut short
    exceeded: str | None  # the name of a limit
    output: str  # the end of it


@dataclass(frozen=True)
class Interpreter:
    executable: str
    variables: tuple[tuple[str, str], ...]  # with which it finds its libraries
    needs: tuple[str, ...]
    bubblewrap: str | None = None

    def command(self, folder: Path, *arguments: str) -> list[str]:
        if self.bubblewrap is None:
            return [self.executable, *arguments]
        words = [self.bubblewrap, "--unshare-all", "--die-with-parent", "--cap-drop", "ALL"]
        words += ["--as-pid-1", "--proc", "/proc", "--dev", "/dev"]
        words += ["--bind", f"{folder}/tmp", "/tmp", "--bind", f"{folder}/tmp", "/dev/shm"]
        words += [word for path in self.needs for word in ("--ro-bind-try", path, path)]
        words += ["--bind", str(folder), str(folder), "--chdir", str(folder)]
        return [*words, "--remount-ro", "/dev", "--remount-ro", "/", self.executable, *arguments]

    def environment(self, folder: Path) -> dict[str, str]:
        ones = ("PYTHONDONTWRITEBYTECODE", "PYTHONUNBUFFERED", "PYTHONUTF8", "OMP_NUM_THREADS")
        return dict(self.variables, **dict.fromkeys(ones, "1")) | {
            "PATH": f"{Path(self.executable).parent}:/usr/local/bin:/usr/bin:/bin",
            "HOME": f"{folder}/tmp",
            "TMPDIR": f"{folder}/tmp",
            "PYTHONHASHSEED": "0",
        }


@cache
def find_interpreter(python: str, bubblewrap: str | None) -> Interpreter:
    """Asks Python what it needs, and tries bubblewrap, which many containers forbid."""
    with _scratch() as folder:
        answer = _output([python, "-c", _PROBE], folder, dict(os.environ))
        try:
            executable, user_base, prefixes, paths = json.loads(answer.splitlines()[-1])
        except (ValueError, IndexError, TypeError):
            raise SandboxError(f"{python} is not a Python interpreter") from None
        link = Path(executable)
        while link.is_symlink():
            link = Path(os.path.normpath(link.parent / link.readlink()))
            prefixes.append(link.parent.parent)
        variables = {"PYTHONUSERBASE": user_base}
        for name in ("PYTHONPATH", "LD_LIBRARY_PATH"):
            entries = list(filter(os.path.isabs, os.environ.get(name, "").split(":")))
            variables[name], paths = ":".join(entries), paths + entries
        paths += [*_SYSTEM.split(), *(Path(p, part) for p in prefixes for part in _INSTALLATION)]
        wanted = {form for path in map(Path, paths) for form in (path, path.resolve())}
        wanted -= {Path.home(), *Path.home().parents, *folder.parents}
        needs = sorted(str(p) for p in wanted if p.exists() and wanted.isdisjoint(p.parents))
        found = Interpreter(executable, tuple(variables.items()), tuple(needs), bubblewrap)
        if bubblewrap:
            _output(found.command(folder, "-c", _PROBE), folder, found.environment(folder))
        return found


def run_tests(
    python: Interpreter,
    limits: Limits,
    runs: Sequence[tuple[Tree, Sequence[str] | None]],
    bare: bool,
    stop: Event | None = None,
) -> Report:
    """Each run is a repository and the tests to run in it, or None for all. Loading pytest takes
    most of the time, so one process does that and forks for each. `bare` leaves plugins out."""
    with _scratch() as folder:
        for number, (tree, _) in enumerate(runs):
            write(tree, folder / str(number))
        job = {"tests": [tests for _, tests in runs], "bare": bare, **asdict(limits)}
        (folder / "job.json").write_text(json.dumps(job))
        (folder / "pytest.ini").touch()  # ends pytest's search for settings in the folders above
        plugins = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1" if bare else ""}
        variables = python.environment(folder) | plugins
        told, output, exceeded = _supervise(python, folder, variables, limits, stop)
    ending = output[-2000:].decode(errors="replace").strip()
    if not told.startswith(b'["ready"]') or told.endswith(b'["broken"]\n'):
        raise SandboxError(f"pytest did not start under {python.executable}: {ending or exceeded}")
    results: list[dict[str, str]] = [{} for _ in runs]
    finished = set()
    for line in told.splitlines():
        with suppress(ValueError, IndexError, RecursionError):  # the tests can write here too
            match json.loads(line):
                case ["test", int(run), str(test), str(result)]:
                    if results[run].get(test, "collected") in ("collected", "passed"):
                        results[run][test] = result
                case ["finished", int(run)]:
                    finished.add(run)
                case ["limit", "memory" | "file size" as name]:
                    exceeded = name
    return Report([r if n in finished else None for n, r in enumerate(results)], exceeded, ending)


def _supervise(
    python: Interpreter, folder: Path, env: dict[str, str], limits: Limits, stop: Event | None
) -> tuple[bytes, bytes, str | None]:
    """What the driver told, what was printed, and the limit that ended it, if one did."""
    told, output, exceeded = bytearray(), bytearray(), None
    reading, writing = os.pipe()
    with open(reading, "rb", 0) as pipe, selectors.DefaultSelector() as selector:
        try:
            command = python.command(folder, "-c", _DRIVER, str(writing))
            process = _start(command, folder, env, writing)
        finally:
            os.close(writing)

        def read(seconds: float) -> None:
            for key, _ in selector.select(seconds):
                key.data.extend(data := os.read(key.fd, 2**16))
                if not data:
                    selector.unregister(key.fd)

        with process:
            try:
                selector.register(pipe, selectors.EVENT_READ, told)
                selector.register(process.stdout or pipe, selectors.EVENT_READ, output)
                deadline, started = time.monotonic() + _STARTUP_SECONDS, False
                while selector.get_map() and process.poll() is None:
                    read(0.05)
                    if told and not started:  # a slow start is not the patch's fault
                        deadline, started = time.monotonic() + limits.time, True
                    if stop is not None and stop.is_set():
                        raise SandboxError("the run was cancelled")
                    if time.monotonic() > deadline:
                        exceeded = "time"
                    full = len(output) > limits.output or len(told) > _REPORT_BYTES
                    if exceeded or (full and started) or b'["limit", ' in told[-(2**17) :]:
                        break
            finally:
                with suppress(ProcessLookupError, PermissionError):  # macOS, for zombies
                    os.killpg(process.pid, signal.SIGKILL)
                deadline = time.monotonic() + 1  # the pipes close once every process is gone
                while selector.get_map() and time.monotonic() < deadline:
                    read(0.05)
    full = len(output) > limits.output or len(told) > _REPORT_BYTES
    return bytes(told), bytes(output), "output" if full else exceeded


def _start(command: list[str], folder: Path, env: dict[str, str], *keep: int) -> Popen[bytes]:
    try:
        return Popen(command, cwd=folder, env=env, pass_fds=keep, start_new_session=True, **_PIPES)
    except OSError as error:
        raise SandboxError(f"cannot run {command[0]}: {error.strerror}") from None


def _output(command: list[str], folder: Path, variables: dict[str, str]) -> str:
    with _start(command, folder, variables) as process:
        try:
            text = process.communicate(timeout=_STARTUP_SECONDS)[0].decode(errors="replace")
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            text = "it does not answer"
    if process.returncode:
        raise SandboxError(f"cannot use {command[0]}: {' '.join(text.split())[-300:]}")
    return text


@contextmanager
def _scratch() -> Iterator[Path]:
    folder = Path(tempfile.mkdtemp(prefix="cco-swe-")).resolve()
    try:
        (folder / "tmp").mkdir()
        yield folder
    finally:
        try:
            shutil.rmtree(folder)
        except (OSError, RecursionError):  # the tests locked a folder, or nested them deeply
            for command in (["chmod", "-R", "u+rwx"], ["rm", "-rf"]):
                subprocess.run([*command, folder], capture_output=True, check=False)
