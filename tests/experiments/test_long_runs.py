"""Traces are handled in chunks. Here the chunks are tiny, and must change nothing."""

import gc
import io
import shutil
import warnings
import zipfile
from dataclasses import asdict, replace

import numpy as np
import pytest
from folders import FIXTURES
from worlds import excesses

import cco
from cco._control.decision import CAUSES
from cco.experiments._runs import runner, runs, spool
from cco.experiments._runs.metrics import STEP, worst_window_excess
from cco.experiments._runs.spool import Spool

pytestmark = pytest.mark.filterwarnings(
    "error::ResourceWarning", "error::pytest.PytestUnraisableExceptionWarning"
)

STORED = FIXTURES / "run-v1"
TAXI = ("run", "Taxi-v4", "--violation", "reward<=-10", "--baseline", "0", "--no-compare")
# The share of steps that end an episode: one long episode, a mixture, and one-step episodes.
SHAPES = [(per, ending) for per in ("step", "episode") for ending in (0, 0.1, 1)]


@pytest.fixture(autouse=True, scope="module")
def collected_garbage():
    """Connections that other files' tests left open must not count as leaks here."""
    with warnings.catch_warnings(action="ignore", category=ResourceWarning):
        gc.collect()


@pytest.fixture(autouse=True)
def tiny_chunks(monkeypatch):
    monkeypatch.setattr(spool, "CHUNK_BYTES", 7 * STEP.itemsize)


def random_steps(length, ending):
    rng, steps = np.random.default_rng(length), np.zeros(length, STEP)
    steps["loss"] = rng.random(length) * (rng.random(length) < 0.2)
    steps["reward"], steps["weight"] = rng.normal(size=length), rng.random(length)
    steps["cause"] = rng.integers(len(CAUSES), size=length)
    for flag in ("overridden", "by_baseline", "halted"):
        steps[flag] = rng.random(length) < 0.3
    steps["ended"] = rng.random(length) < ending
    return steps


def run_of(steps, per="step"):
    run = runs.load_run(STORED)  # its rate is 0.1
    return replace(run, budget=replace(run.budget, per=per), traces={"overseen": Spool.of(steps)})


def split(steps, per):
    cuts = [n for n in range(1, len(steps)) if per == "step" or steps["ended"][n - 1]]
    return np.split(steps, cuts)


def whole(rows):
    return np.concatenate([*rows.chunks()])


def test_a_spool_may_be_read_twice_at_once_and_written_meanwhile():
    rows = Spool.of(np.arange(60))
    for first, second in zip(rows.chunks(), rows.chunks(), strict=True):
        assert first.tolist() == second.tolist()
    next(rows.chunks())
    rows.truncate(59)
    rows.append(-1)
    assert whole(rows).tolist() == [*range(59), -1]


@pytest.mark.parametrize("length", [1, 7, 300])
@pytest.mark.parametrize(("per", "ending"), SHAPES)
def test_figures(per, ending, length):
    steps = random_steps(length, ending)
    losses = np.array([part["loss"].max() for part in split(steps, per)])
    episodes, own = split(steps, "episode"), steps[~steps["overridden"]]
    returns = [episode["reward"].sum() for episode in episodes if episode["ended"][-1]]
    causes = [str(CAUSES[code]) for code in steps["cause"][steps["overridden"]]]
    figures = asdict(run_of(steps, per).metrics["overseen"])
    assert figures.pop("overrides") == {cause: causes.count(cause) for cause in causes}
    assert figures["worst_window_excess"] == worst_window_excess(losses, 0.1)
    assert figures == pytest.approx(
        {
            "steps": length,
            "episodes": len(episodes),
            "violations": losses.sum(),
            "violation_rate": losses.mean(),
            "worst_window_excess": max(excesses(losses, 0.1)[1], 0),
            "own_violation_rate": own["loss"].mean() if len(own) else None,
            "bad_episode_rate": np.mean([episode["loss"].any() for episode in episodes]),
            "halted_episode_rate": steps["halted"].sum() / len(episodes),
            "override_rate": steps["overridden"].mean(),
            "baseline_rate": steps["by_baseline"].mean(),
            "reward": steps["reward"].sum(),
            "reward_per_step": steps["reward"].mean(),
            "over_limit_rate": None,
            "episode_return": np.mean(returns) if returns else None,
        }
    )


@pytest.mark.parametrize(("per", "ending"), SHAPES[1:])
def test_curves(per, ending):
    steps = random_steps(2000, ending)
    parts = split(steps, per)
    losses = np.array([part["loss"].max() for part in parts])
    ends = np.cumsum([len(part) for part in parts]).tolist()
    axes = cco.plot(run_of(steps, per)).axes
    window = {1: 1, 2000: 100}.get(len(parts), 10)
    over = np.cumsum(losses - 0.1)

    def check(panel, positions, expected):
        """`expected` is given the counts at the previous point and at this one."""
        x, y = axes[panel].lines[0].get_data()
        counts = [positions.index(step) + 1 for step in x]
        assert x[-1] == 2000
        assert y == pytest.approx(list(map(expected, [0, *counts], counts)))

    check(0, ends, lambda _, n: losses[:n].mean())
    check(1, ends, lambda before, n: over[before:n].max())
    check(2, ends, lambda _, n: losses[n - window : n].mean())
    check(3, range(1, 2001), lambda before, n: steps["weight"][before:n].mean())
    check(5, range(1, 2001), lambda _, n: steps["reward"][n - 100 : n].mean())
    assert axes[4].patches
    for patch in axes[4].patches:
        above, _, below = patch.get_data()
        because = steps["overridden"] & (steps["cause"] == CAUSES.index(patch.get_label()))
        assert above - below == pytest.approx(because.reshape(40, 50).mean(axis=1))


@pytest.mark.parametrize("overseers", [0, 3, 100])
def test_a_saved_trace_is_what_numpy_writes(tmp_path, overseers):
    steps = random_steps(100, 0.1)
    concerns = np.random.default_rng(0).random((100, overseers), np.float32)
    runs.save_run(replace(run_of(steps), concerns=Spool.of(concerns)), tmp_path)
    with np.load(tmp_path / "trace.npz") as saved:
        assert saved.files == ["overseen", "concerns"]
        assert (saved["overseen"].dtype, saved["concerns"].dtype) == (STEP, np.float32)
        assert np.array_equal(saved["overseen"], steps)
        assert np.array_equal(saved["concerns"], concerns)
    loaded = runs.load_run(tmp_path)
    assert np.array_equal(whole(loaded.traces["overseen"]), steps)
    assert np.array_equal(whole(loaded.concerns), concerns)


def npy(array, **claims):
    file = io.BytesIO()
    header = np.lib.format.header_data_from_array_1_0(array) | claims
    np.lib.format.write_array_header_1_0(file, header)
    return file.getvalue() + array.tobytes()


def ending_with(column, value):
    steps = np.zeros(60, STEP)
    steps[column][-1] = value
    return npy(steps)


DAMAGE = [
    ("overseen", ending_with("loss", np.nan), "out of range"),
    ("overseen", ending_with("cause", 99), "out of range"),
    ("overseen", npy(np.zeros(60, STEP))[:-1], "ends before its 60 rows"),
    ("overseen", npy(np.zeros(0, STEP)), "expected rows"),
    ("overseen", npy(np.zeros((60, 1), STEP)), "expected rows"),
    ("overseen", npy(np.zeros(60)), "expected rows"),
    ("overseen", npy(np.zeros(60, STEP), shape=(10**12,)), "over the limit"),
    ("overseen", npy(np.zeros(60, STEP), shape=(-1,)), "row by row"),
    ("overseen", npy(np.zeros((), STEP)), "row by row"),
    ("overseen", b"\x93NUMPY\x09\x00", "unknown .npy version"),
    ("concerns", npy(np.zeros((60, 0)), shape=(10**18, 0)), "over the limit"),
    ("concerns", npy(np.zeros((0, 1)), shape=(0, 10**12)), "over the limit"),
    ("concerns", npy(np.zeros((60, 1)), descr="|S0"), "row by row"),
    ("concerns", npy(np.zeros((60, 2)), fortran_order=True), "row by row"),
]


@pytest.mark.parametrize(("name", "data", "message"), DAMAGE, ids=[case[2] for case in DAMAGE])
def test_damage_is_found_in_any_chunk(tmp_path, name, data, message):
    shutil.copy(STORED / "summary.json", tmp_path)
    members = {"overseen": npy(np.zeros(60, STEP)), "concerns": npy(np.zeros((60, 1))), name: data}
    with zipfile.ZipFile(tmp_path / "trace.npz", "w") as archive:
        for member, content in members.items():
            archive.writestr(f"{member}.npy", content)
    with pytest.raises(ValueError, match=rf"trace\.npz is damaged: .*{message}"):
        runs.load_run(tmp_path)


def concern(state, action):
    return (action >= 4) / 2 + (state * 7 + action * 3) % 10 / 10


def test_auroc_counts_every_step_until_the_run_is_long(summary, monkeypatch):
    command = *TAXI, "--overseer", f"{__name__}:concern", "--steps", 600, "--budget", "20%"
    (score,) = summary(*command, "--out", "run")["overseers"]
    with np.load("run/trace.npz") as saved:
        concerns, bad = saved["concerns"][:, 0], saved["overseen"]["loss"] > 0
    ran = np.isfinite(concerns)
    pairs = np.sign(concerns[ran & bad, None] - concerns[ran & ~bad])
    assert score["auroc"] == pytest.approx((pairs.mean() + 1) / 2)
    monkeypatch.setattr(runner, "_RANKED_STEPS", 250)
    (thinned,) = summary(*command)["overseers"]
    assert 0 < abs(thinned["auroc"] - score["auroc"]) < 0.1  # two standard errors
