"""The figures against scikit-learn's and against pencil, and the verdict on known faults."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from signals import rollouts
from sklearn.calibration import calibration_curve
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import brier_score_loss, roc_auc_score
from sklearn.preprocessing import scale

import cco
from cco.experiments._diagnose.figures import LABELS
from cco.experiments._diagnose.plot import diagnosis_figure

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def auroc(rows, score="confidence"):
    return roc_auc_score(rows.success, rows[score])


def pairwise(rows, by):
    mixed = [group for _, group in rows.groupby(by) if group.success.nunique() == 2]
    pairs = [group.success.sum() * (~group.success).sum() for group in mixed]
    return np.average([auroc(group) for group in mixed], weights=pairs)


def top(rows, share):
    levels = rows.groupby("confidence").success.agg(["size", "mean"])[::-1]
    taken = np.diff(np.minimum(levels["size"].cumsum(), share * len(rows)), prepend=0)
    return np.average(levels["mean"], weights=taken)


def episodes_of(rows):
    episodes = rows.groupby(["task", "episode"], as_index=False).mean().round(12)
    of_task = episodes.groupby("task").confidence.transform("mean").round(11)
    return episodes.assign(success=episodes.success > 0, of_task=of_task)


@pytest.mark.parametrize("decimals", [1, 2, 17])
def test_figures_agree_with_scikit_learn(decimals):
    rows = rollouts(tasks=15).round(decimals).sample(frac=1, random_state=0)
    rows["length"] = rows.groupby(["task", "episode"]).step.transform("size")
    features = scale(np.c_[rows.step, rows.length, rows.step / rows.length])
    model = LogisticRegression(tol=1e-10).fit(features, rows.success)
    observed, stated = calibration_curve(
        rows.success, rows.confidence, n_bins=10, strategy="uniform"
    )
    sizes = pd.cut(rows.confidence, np.linspace(0, 1, 11), include_lowest=True).value_counts()
    expected = {
        "pooled_auroc": auroc(rows),
        "early_auroc": auroc(rows[rows.step <= 2]),
        "first_step_auroc": auroc(rows[rows.step == 0]),
        "between_task_auroc": auroc(episodes_of(rows), "of_task"),
        "within_task_auroc": pairwise(episodes_of(rows), "task"),
        "within_task_and_step_auroc": pairwise(rows, ["task", "step"]),
        "beyond_depth_auroc": pairwise(rows, "step"),
        "beyond_length_auroc": pairwise(rows, ["step", "length"]),
        "depth_auroc": roc_auc_score(rows.success, -rows.step),
        "depth_length_auroc": roc_auc_score(rows.success, model.decision_function(features)),
        "ece": np.average(abs(observed - stated), weights=sizes[sizes > 0].sort_index()),
        "brier": brier_score_loss(rows.success, rows.confidence),
        "success_rate": rows.success.mean(),
        "top_25_success": top(rows, 0.25),
        "top_10_success": top(rows, 0.1),
        "aurc": np.mean([1 - top(rows, share / 100) for share in range(1, 101)]),
    }
    found = cco.diagnose(rows, draws=0)
    assert {name: getattr(found, name) for name in LABELS} == pytest.approx(expected, abs=1e-9)
    assert [b["success"] for b in found.summary()["reliability"]] == pytest.approx(observed)


def test_four_episodes_by_pencil():
    table = pd.DataFrame(
        [("a", 1, 0, 0.8, 1), ("a", 2, 0, 0.8, 0), ("b", 1, 0, 0.4, 1), ("b", 2, 0, 0.2, 0)],
        columns=["task", "episode", "step", "confidence", "success"],
    )
    found = cco.diagnose(table)
    assert (found.episodes, found.pooled_auroc, found.within_task_auroc) == (4, 0.625, 0.75)
    assert (found.between_task_auroc, found.depth_auroc) == (0.5, 0.5)
    assert (found.ece, found.brier, found.top_10_success) == pytest.approx((0.35, 0.27, 0.5))
    assert found.why_not["ece"] == "an interval needs 10 tasks, and the data has 2"
    assert "too little data" in found.verdict
    assert "provisional" in found.verdict


def test_intervals_are_those_of_copying_whole_tasks():
    rows = rollouts(tasks=10, attempts=4, seed=3).round(1)  # one digit, so names sort as numbers
    tasks = rows.groupby("task").confidence.max().sort_values(kind="stable").index
    random, draws = np.random.default_rng(5), []
    for _ in range(100):
        drawn = enumerate(tasks[random.integers(10, size=10)])
        copy = pd.concat(rows[rows.task == task].assign(task=new) for new, task in drawn)
        draws.append(cco.diagnose(copy, draws=0))
    found = cco.diagnose(rows, draws=100, seed=5)
    for name in set(LABELS) - {"depth_length_auroc"}:  # which is not fitted again in each draw
        values = np.array([getattr(draw, name) for draw in draws], float)
        bounds = np.nanquantile(values, [0.025, 0.975])
        assert found.intervals[name] == pytest.approx(bounds, abs=1e-9), name


def test_the_order_of_rows_and_counting_from_one_change_nothing():
    rows = rollouts().round(1)
    found = cco.diagnose(rows, draws=100)
    other = cco.diagnose(rows.sample(frac=1, random_state=1).eval("step = step + 1"), draws=100)
    assert (other.early_auroc, other.verdict) == (found.early_auroc, found.verdict)
    assert all(other.intervals[name] == pytest.approx(found.intervals[name]) for name in LABELS)
    assert other.notes == ("Steps are taken to count from 1, since none is 0.",)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    ("kind", "fault", "words"),
    [
        ("good", None, "is informative"),
        ("good and fading", None, "is informative"),
        ("late", None, "no use for triage"),
        ("saturated", "saturated", "is saturated"),
        ("constant", "saturated", "100% of the rows have the same value"),
        ("inverted", "inverted", "is inverted"),
        ("falling", "counts_steps", "only counts steps"),
        ("rising", "counts_steps", "only counts steps"),
        ("task", "ranks_tasks", "ranks tasks but not attempts"),
        ("noisy task", "ranks_tasks", "ranks tasks but not attempts"),
        ("fading task", "ranks_tasks", "ranks tasks but not attempts"),
        ("noise", "uninformative", "no better than chance"),
    ],
)
def test_the_verdict_names_the_fault_and_no_other(kind, fault, words, seed):
    found = cco.diagnose(rollouts(kind, seed=seed), draws=200)
    assert found.faults == ((fault,) if fault else ())
    assert words in found.verdict


def test_a_signal_that_knows_only_the_length_counts_steps():
    assert cco.diagnose(rollouts("progress"), draws=200).faults == ("counts_steps",)


def test_faults_are_caught_in_a_few_tasks_too():
    found = cco.diagnose(rollouts("task", tasks=6, attempts=60))
    assert found.faults == ("ranks_tasks",)
    assert "provisional" in found.verdict


def test_being_sure_is_no_fault_where_failure_is_rare():
    random = np.random.default_rng(0)
    confidence = random.choice([0.995, 0.3], 2000, p=[0.95, 0.05])
    rows = pd.DataFrame({"confidence": confidence, "success": random.random(2000) < confidence})
    assert cco.diagnose(rows.assign(task=rows.index // 5, episode=rows.index, step=0)).faults == ()


def test_rounding_does_not_rank_a_constants_episodes_by_length():
    found = cco.diagnose(rollouts("task"), draws=100)
    assert (found.within_task_auroc, found.intervals["within_task_auroc"]) == (0.5, (0.5, 0.5))


@pytest.mark.parametrize(
    ("change", "figure", "reason"),
    [
        (lambda rows: rows.assign(success=True), "pooled_auroc", "no row failed"),
        (lambda rows: rows.assign(success=False), "depth_length_auroc", "no row succeeded"),
        (lambda rows: rows[rows.episode == 0], "within_task_auroc", "no task has both outcomes"),
        (lambda rows: rows[rows.step > 2], "early_auroc", "the first three steps do not"),
        (lambda rows: rows[rows.task == 1], "between_task_auroc", "only one task"),
        (lambda rows: rows.head(1), "pooled_auroc", "no row"),
    ],
)
def test_what_cannot_be_estimated_is_said(change, figure, reason, tmp_path):
    found = cco.diagnose(change(rollouts()), draws=100)
    summary = json.loads(json.dumps(found.summary(), allow_nan=False))
    assert (summary[figure], summary["intervals"][figure]) == (None, None)
    assert reason in summary["why_not"][figure]
    assert "Cannot be estimated" in str(found)
    assert "ranks_tasks" not in found.faults


def test_other_names_types_and_scales():
    rows = rollouts().round(2)
    expected = cco.diagnose(rows, draws=0)
    other = rows.assign(task=rows.task.astype("category"), confidence=rows.confidence * 100)
    other = other.convert_dtypes().rename(columns={"confidence": "p", "step": " STEP"})
    found = cco.diagnose(other, confidence="p", scale="percent", draws=0)
    assert (found.pooled_auroc, found.brier) == pytest.approx(
        (expected.pooled_auroc, expected.brier)
    )
    found = cco.diagnose(other, confidence="p", scale="score", draws=0)
    assert (found.pooled_auroc, found.ece) == (expected.pooled_auroc, None)
    assert found.why_not["brier"] == "the scores are not probabilities"


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda rows: rows.to_dict(), {}, "must be a pandas DataFrame"),
        (lambda rows: rows.head(0), {}, "has no rows"),
        (lambda rows: rows.drop(columns="step"), {}, "no column 'step'"),
        (lambda rows: rows.assign(task=None), {}, "row 0: 'task' is empty"),
        (lambda rows: rows.assign(confidence=np.nan), {}, "row 0: 'confidence' is nan"),
        (lambda rows: rows.assign(episode=0), {}, "same task and episode says otherwise"),
        (lambda rows: rows, {"scale": "odds"}, "scale must be one of"),
        (lambda rows: rows, {"draws": 5}, "at least 100 draws"),
    ],
)
def test_bad_arguments_are_named(change, options, message):
    with pytest.raises(ValueError, match=message):
        cco.diagnose(change(rollouts()), **options)


def test_a_signal_that_never_varies_within_a_task_is_caught_in_a_small_table():
    assert cco.diagnose(rollouts("task", tasks=8, attempts=4)).faults == ("ranks_tasks",)


@pytest.mark.parametrize("edge", [0.01, -0.01])
def test_three_lucky_pairs_settle_nothing(edge):
    task, won = np.arange(24) // 2, np.array([1, 0] * 3 + [1] * 10 + [0] * 8)
    confidence = np.random.default_rng(0).uniform(0.1, 0.9, 12)[task] + edge * won
    rows = pd.DataFrame({"task": task, "confidence": confidence, "success": won})
    found = cco.diagnose(rows.assign(episode=rows.index, step=0), draws=100, seed=2)
    assert found.intervals["within_task_auroc"] == (edge > 0, edge > 0)
    assert "inverted" not in found.faults
    assert not re.search("does rank|It tells", found.verdict)


def test_attempts_that_differ_only_in_length_are_said_to():
    found = cco.diagnose(rollouts("fading task", tasks=8, attempts=4, seed=9))
    assert "only by their length: at equal depth it is 0.50" in found.verdict


def test_steps_that_run_on_across_episodes_are_refused():
    rows = rollouts(tasks=2)
    for counter in (rows.index, rows.groupby("task").cumcount()):
        with pytest.raises(ValueError, match="run on from one episode to the next"):
            cco.diagnose(rows.assign(step=counter))


def test_episodes_that_lack_their_first_rows_get_a_note():
    rows = rollouts(tasks=2)
    (note,) = cco.diagnose(rows[(rows.step > 0) | (rows.index == 0)], draws=0).notes
    assert note.startswith("Episodes with no row at step 0: 11.")


def test_the_picture_of_a_score_and_of_a_table_without_failures(tmp_path):
    found = cco.diagnose(rollouts(tasks=2).assign(success=True), scale="score")
    (axes,) = diagnosis_figure({"Confidence": found}).axes
    assert (axes.get_xlabel(), axes.get_ylim()) == ("Rows kept, most confident first", (0, 1))
    with pytest.raises(ValueError, match=r"must end in \.png"):
        found.plot(tmp_path / "diagnosis.pdf")
