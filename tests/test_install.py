"""What users install: the wheel, and the same from a git URL."""

import json
import os
import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest
from folders import ROOT

LAYERS = ["cco", "overseers", "environments", "experiments"]
PIP = [sys.executable, "-m", "pip", "--quiet"]


def sources():
    """Every file of the four folders, by its path once installed."""
    for layer in LAYERS:
        for path in (ROOT / layer).rglob("*"):
            if path.is_file() and "__pycache__" not in path.parts:
                yield Path("cco" * (layer != "cco"), path.relative_to(ROOT))


def test_every_package_is_listed():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["tool"]["setuptools"]
    found = {".".join(path.parent.parts) for path in sources() if path.suffix == ".py"}
    assert set(listed["packages"]) == found


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clone")
    for layer in LAYERS:
        shutil.copytree(ROOT / layer, folder / layer, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, folder)
    git = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@example.org"]
    for command in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "All"]):
        subprocess.run([*git, *command], check=True, capture_output=True)
    return folder


@pytest.fixture(scope="module")
def wheel(clone, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    subprocess.run([*PIP, "wheel", "--no-deps", "--wheel-dir", folder, clone], check=True)
    (path,) = folder.glob("*.whl")
    return path


def test_the_package_works_from_a_clones_top_folder(clone):
    """Without site, no editable install can supply the subpackages."""
    libraries = os.pathsep.join(path for path in sys.path if path.endswith("site-packages"))
    code = "import cco.experiments.examples; print(cco.overseers.__file__)"
    command, env = [sys.executable, "-S", "-B", "-c", code], os.environ | {"PYTHONPATH": libraries}
    where = subprocess.check_output(command, cwd=clone, env=env, text=True)
    assert Path(where.strip()) == clone / "overseers" / "__init__.py"


@pytest.mark.slow
def test_the_wheel_is_small_and_holds_the_package_alone(wheel):
    with zipfile.ZipFile(wheel) as archive:
        packed = {Path(name) for name in archive.namelist() if ".dist-info/" not in name}
    assert packed == set(sources())
    assert wheel.stat().st_size < 1_500_000


def read_only(folder):
    """The start of a command that cannot write there. Permissions do not bind root."""
    if os.geteuid() != 0:
        subprocess.run(["chmod", "-R", "a-w", folder], check=True)
        return []
    if not shutil.which("bwrap"):
        pytest.skip("as root, a read-only folder needs bubblewrap")
    return ["bwrap", "--dev-bind", "/", "/", "--ro-bind", folder, folder]


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_demo_runs_from_a_read_only_install(source, clone, wheel, tmp_path):
    site, project = tmp_path / "site", tmp_path / "project"
    target = wheel if source == "wheel" else f"git+{clone.as_uri()}"
    subprocess.run([*PIP, "install", "--no-deps", "--target", site, target], check=True)
    for name in LAYERS[1:]:
        (project / name).mkdir(parents=True)
        (project / name / "__init__.py").write_text("raise SystemExit('the wrong package')")
    home = tmp_path / "home" if source == "wheel" else site  # the second can cache nowhere
    env = {k: v for k, v in os.environ.items() if not k.startswith(("XDG_", "NUMBA_"))}
    env |= {"PYTHONPATH": str(site), "HOME": str(home)}
    prefix = read_only(site)

    def run(*command):
        done = subprocess.run([*prefix, *command], cwd=project, env=env, capture_output=True)
        assert done.returncode == 0, done.stderr.decode()
        return done.stdout.decode()

    where = run(sys.executable, "-c", "import cco.environments as e; print(e.__file__)")
    assert Path(where.strip()).is_relative_to(site)
    result = json.loads(run(sys.executable, site / "bin" / "cco", "demo", "--json"))
    assert (result["holds"], result["guaranteed"], result["steps"]) == (True, True, 4000)
    assert (project / result["out"] / "report.html").stat().st_size > 10_000
    assert bool(list(home.rglob("*.nbi"))) == (source == "wheel")
