"""Runs tests on throwaway copies of a repository, within limits, and in bubblewrap if it works."""

import json
import os
import re
import selectors
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from functools import cache
from pathlib import Path
from subprocess import DEVNULL, PIPE, STDOUT, Popen
from threading import Event
from typing import Any, NamedTuple

from cco.environments._swe.patching import Tree, write
from cco.environments._swe.scripts import DRIVER, HOOKS, PROBE

_STARTUP_SECONDS = 60
_MAX_LINKS = 40  # in a chain, as in Linux
_REPORT_BYTES = 64 * 2**20
_PIPES: dict[str, Any] = {"stdin": DEVNULL, "stdout": PIPE, "stderr": STDOUT}
_SYSTEM = "/usr /bin /sbin /lib /lib32 /lib64 /nix/store /etc/alternatives /etc/ld.so.cache"
_INSTALLATION = ("bin", "include", "lib", "lib64", "pyvenv.cfg", "share/zoneinfo")
_HOME = re.compile(r"^home *= *(/[^\0\n]*)$", re.MULTILINE)  # in pyvenv.cfg


class SandboxError(RuntimeError):
    """The tests of `cco/SWE-v0` could not be run, which says nothing about the patch."""


@dataclass(frozen=True)
class Limits:
    time: float
    memory: int
    output: int
    file_size: int


Results = dict[str, str]  # by test: "passed", "xfailed", "skipped", "failed" or only "collected"


class Run(NamedTuple):
    """One copy of a repository, and what to run in it."""

    files: Tree
    tests: Sequence[str] | None  # None for all
    command: Sequence[str] = ()  # in place of pytest
    build: Sequence[str] = ()


class Report(NamedTuple):
    results: list[Results | None]  # for each run; None if it was cut short
    exceeded: str | None  # the name of a limit
    output: str  # the end of it


@dataclass(frozen=True)
class Interpreter:
    executable: str
    variables: tuple[tuple[str, str], ...]  # with which it finds its libraries
    needs: tuple[str, ...]
    bubblewrap: str | None = None
    has_pytest: bool = False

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
            # Python 3.6, which many of SWE-bench's tasks need, ignores PYTHONUTF8.
            "LANG": "en_US.UTF-8" if sys.platform == "darwin" else "C.UTF-8",
        }


@cache
def find_interpreter(python: str, bubblewrap: str | None) -> Interpreter:
    """Asks Python what it needs, and tries bubblewrap, which many containers forbid."""
    with _scratch() as folder:
        answer = _output([python, "-c", PROBE], folder, dict(os.environ), python)
        executable, user_base, prefixes, paths, has_pytest = _probed(python, answer)
        installations = [*map(Path, prefixes), *_linked_prefixes(executable)]
        parts = [prefix / part for prefix in installations for part in _INSTALLATION]
        found = _with_needs(executable, [*paths, *parts], folder)
        variables = (*found.variables, ("PYTHONUSERBASE", user_base))
        found = replace(found, variables=variables, bubblewrap=bubblewrap, has_pytest=has_pytest)
        if bubblewrap:
            command = found.command(folder, "-c", PROBE)
            _output(command, folder, found.environment(folder), bubblewrap)
        return found


def confine_interpreter(python: str, bubblewrap: str) -> Interpreter:
    """For a program that a task names. It may have come with the task, so it never runs outside
    the sandbox, and its links and settings can open the sandbox only to installations of Python."""
    prefixes = [Path(python).parent.parent, *_linked_prefixes(python)]
    with suppress(OSError):
        if (settings := prefixes[0] / "pyvenv.cfg").is_file():
            homes = _HOME.findall(settings.read_text("utf-8", "replace"))
            prefixes += [Path(os.path.normpath(home)).parent for home in homes]
    parts = [
        prefix / part
        for prefix in prefixes
        if any(path.is_dir() for path in prefix.glob("lib/*/site-packages"))
        for part in _INSTALLATION
        if Path(os.path.realpath(prefix / part)).is_relative_to(prefix.resolve())
    ]
    with _scratch() as folder:
        found = replace(_with_needs(python, parts, folder), bubblewrap=bubblewrap)
        if not any(map(Path(python).is_relative_to, found.needs)):
            raise SandboxError(
                f"{python} is not in the bin folder of a virtual environment or of an "
                "installation of Python. Name the interpreter itself, and not a shim or a link"
            )
        command = found.command(folder, "-c", PROBE)
        answer = _output(command, folder, found.environment(folder), python)
    return replace(found, has_pytest=_probed(python, answer)[-1])


def _linked_prefixes(executable: str) -> list[Path]:
    """The installations through which an executable's symbolic links lead."""
    link, prefixes = Path(executable), list[Path]()
    while link.is_symlink() and len(prefixes) < _MAX_LINKS:
        link = Path(os.path.normpath(link.parent / link.readlink()))
        prefixes.append(link.parent.parent)
    return prefixes


def _probed(python: str, answer: str) -> tuple[str, str, list[str], list[str], bool]:
    try:
        executable, user_base, prefixes, paths, has_pytest = json.loads(answer.splitlines()[-1])
    except (ValueError, IndexError, TypeError):
        raise SandboxError(f"{python} is not a Python interpreter") from None
    return executable, user_base, prefixes, paths, has_pytest


def _with_needs(executable: str, own: Sequence[str | Path], folder: Path) -> Interpreter:
    """An interpreter, with what the sandbox must show it: its own paths, and the system's."""
    variables, paths = {}, [*own, *_SYSTEM.split()]
    for name in ("PYTHONPATH", "LD_LIBRARY_PATH"):
        entries = list(filter(os.path.isabs, os.environ.get(name, "").split(":")))
        variables[name], paths = ":".join(entries), paths + entries
    wanted = {form for path in map(Path, paths) for form in (path, path.resolve())}
    wanted -= {Path.home(), *Path.home().parents, *folder.parents}
    needs = sorted(str(p) for p in wanted if p.exists() and wanted.isdisjoint(p.parents))
    return Interpreter(executable, tuple(variables.items()), tuple(needs))


def run_tests(
    python: Interpreter, limits: Limits, runs: Sequence[Run], bare: bool, stop: Event | None = None
) -> Report:
    """Loading pytest takes most of the time, so one process does that and forks for each run.
    `bare` leaves plugins out."""
    with _scratch() as folder:
        for number, run in enumerate(runs):
            write(run.files, folder / str(number))
        listed = [(run.tests, run.command, run.build) for run in runs]
        (folder / "job.json").write_text(
            json.dumps({"runs": listed, "bare": bare, **asdict(limits)})
        )
        (folder / "hooks").mkdir()
        (folder / "hooks/sitecustomize.py").write_text(HOOKS)
        (folder / "pytest.ini").touch()  # ends pytest's search for settings in the folders above
        plugins = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1" if bare else ""}
        variables = python.environment(folder) | plugins
        told, output, exceeded = _supervise(python, folder, variables, limits, stop)
    ending = output[-2000:].decode(errors="replace").strip()
    if not told.startswith(b'["ready"]') or told.endswith(b'["broken"]\n'):
        runner = "the test command" if runs[0].command else "pytest"
        raise SandboxError(
            f"{runner} did not start under {python.executable}: {ending or exceeded}"
        )
    results: list[Results] = [{} for _ in runs]
    finished = set()
    for line in told.splitlines():
        with suppress(ValueError, IndexError, RecursionError):  # the tests can write here too
            match json.loads(line):
                case ["test", int(number), str(test), str(result)]:
                    # An id may hold the path of the copy, which in SWE-bench is /testbed.
                    test = test.replace(f"{folder}/{number}", "/testbed")
                    earlier = results[number].get(test, "collected")
                    if earlier in ("collected", "passed") or result == "failed":
                        results[number][test] = result
                case ["finished", int(number)]:
                    finished.add(number)
                case ["exited", int(number), int(status)]:
                    # As in SWE-bench, a command that fails must have a failed test to show for it.
                    if status == 0 or "failed" in results[number].values():
                        finished.add(number)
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
            command = python.command(folder, "-c", DRIVER, str(writing))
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


def _output(command: list[str], folder: Path, variables: dict[str, str], name: str) -> str:
    with _start(command, folder, variables) as process:
        try:
            text = process.communicate(timeout=_STARTUP_SECONDS)[0].decode(errors="replace")
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            text = "it does not answer"
    if process.returncode:
        raise SandboxError(f"cannot use {name}: {' '.join(text.split())[-300:]}")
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
