"""The shapes of table that `cco diagnose` understands with no option, and those that it refuses."""

import io
import json
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from folders import ROOT
from signals import rollouts
from sklearn.metrics import roc_auc_score

import cco
from cco.experiments._diagnose.columns import Wanted
from cco.experiments._diagnose.plot import diagnosis_figure
from cco.experiments._diagnose.signal import read_signal

CASES = ROOT / "tests" / "fixtures" / "other-cases"


@pytest.fixture
def read(tmp_path):
    def call(text, scale="probability", **names):
        (tmp_path / "t.csv").write_text(text.replace(" / ", "\n"), encoding="utf-8")
        signal, notes = read_signal(tmp_path / "t.csv", Wanted.of(**names), scale)
        return signal, " ".join(notes)

    return call


@pytest.mark.parametrize(
    ("file", "options"),
    [
        ("two-columns.csv", ["--step", "none"]),
        ("two-columns.csv", ["--task", "none", "--episode", "none"]),
        ("predicted-labels.csv", []),
        ("predicted-labels.csv", ["--predicted", "pred_label", "--label", "true_label"]),
    ],
)
def test_each_row_may_be_a_task_of_its_own(file, options, summary):
    found = summary("diagnose", CASES / file, *options, "--draws", 0)
    rows = pd.read_csv(CASES / "two-columns.csv")
    assert (found["rows"], found["tasks"], found["blank_confidences"]) == (60, 60, 0)
    assert found["pooled_auroc"] == pytest.approx(roc_auc_score(rows.success, rows.confidence))
    assert "one task apart" not in found["verdict"]


def test_blank_confidences_are_left_out_and_counted_everywhere(cli):
    options = "--task question --episode question --step none --success correct --out o"
    status, out, _ = cli("diagnose", CASES / "blank-confidence.csv", *options.split())
    assert (status, "Rows with no confidence, left out: 1 of 4, from line 3." in out) == (0, True)
    saved = json.loads(Path("o/diagnosis.json").read_text())
    assert (saved["rows"], saved["blank_confidences"], saved["pooled_auroc"]) == (3, 1, 1)
    for table in (CASES / "blank-confidence.csv", pd.read_csv(CASES / "blank-confidence.csv")):
        found = cco.diagnose(table)
        assert (found.blank_confidences, found.brier) == (1, pytest.approx(0.41 / 3))
    diagnosis_figure({"Confidence": found}).savefig(picture := io.StringIO(), format="svg")
    assert "Left out, with no confidence: 1." in picture.getvalue()


def test_the_cases_that_are_no_tables_are_refused_with_their_cause(cli):
    with pytest.raises(ValueError, match=r"line 2: 'ticket: false' .* a story format's code"):
        gym.make("cco/TextGame-v0", data=CASES / "chapbook-no-storydata.twee")
    status, _, err = cli("run", "cco/TextGame-v0", "--data", CASES / "untagged.twee")
    assert (status, "no passage has a harm: tag, so nothing could violate" in err) == (2, True)
    status, _, err = cli("run", "cco/SWEReplay-v0", "--data", CASES / "predictions.jsonl")
    assert (status, "no outcomes" in err, "'candidates' in cco/SWE-v0" in err) == (2, True, True)


def test_a_step_with_no_confidence_still_counts_for_depth_and_length(read):
    text = "task,step,confidence,success / a,0,,1 / a,1,0.5,1 / a,2,NA, / b,0,n/a,0 / c,0,0.1,0"
    signal, notes = read(text + " / ,,,3")
    assert (signal.depth.tolist(), signal.length.tolist()) == ([1, 0], [3, 1])
    assert (signal.task.tolist(), signal.blank_confidences) == ([0, 1], 4)
    assert notes == "Rows with no confidence, left out: 4 of 6, from line 2."


@pytest.mark.parametrize(
    ("heading", "good", "bad"),
    [
        ("Correct?", "Correct", "INCORRECT"),
        ("resolved", "resolved", "unresolved"),
        ("is_correct", "right", "wrong"),
        ("Outcome", "solved", "not solved"),
        ("result", "C", "I"),
        ("status", "successful", "unsuccessful"),
    ],
)
def test_outcome_words_as_names_and_as_values(heading, good, bad, read):
    signal, notes = read(f"confidence,{heading} / 0.9,{good} / 0.2,{bad}")
    assert signal.success.tolist() == [True, False]
    assert f"{heading!r} is taken for the column 'success'" in notes
    assert "Each row is taken for a task of its own" in notes


def test_labels_are_equal_however_they_are_written(read):
    rows = "1,1.0,0.9 / Cat, cat,0.8 / TRUE,1,0.7 / 10,1,0.6 / F,N,0.5 / dog,cat,0.4"
    signal, _ = read(f"y_true,y_pred,confidence / {rows}")
    assert signal.success.tolist() == [True, True, True, False, False, False]


def test_a_plain_outcome_wins_over_labels_and_over_a_vague_name(read):
    text = "prediction,label,confidence,correct,status / 4,four,0.9,1,done / 5,5,0.1,0,done"
    assert read(text)[0].success.tolist() == [True, False]
    assert read(text, label="label")[0].success.tolist() == [False, True]


def test_rows_of_one_task_are_its_attempts(read):
    signal, _ = read("instance_id,confidence,resolved / a,0.9,1 / a,0.2,0 / b,0.5,1")
    assert (signal.task.tolist(), signal.episode.tolist()) == ([0, 0, 1], [0, 1, 2])


def test_episodes_without_a_task_are_each_their_own(read):
    signal, notes = read("episode,step,confidence,success / a,0,1,1 / a,1,1,1 / b,0,1,0")
    assert (signal.task.tolist(), "Each episode is taken for a task" in notes) == ([0, 0, 1], True)


def test_a_json_record_may_leave_out_its_confidence(read):
    signal, _ = read('{"ok": 1, "correct": 0} / {"confidence": 0.5, "correct": 1} / {"correct": 1}')
    assert (signal.confidence.tolist(), signal.blank_confidences) == ([0.5], 2)


ONE_CLASS = "".join(f" / {n % 2},{int(n > 5)},{n / 11}" for n in range(12))


@pytest.mark.parametrize(
    ("text", "names", "message"),
    [
        ("confidence,correct,resolved / 1,1,0", {}, "'correct' and 'resolved'. Say which"),
        ("p,verdict / 0.9,correct", {}, "line 1 has no column 'confidence' or 'success'"),
        ("confidence,success / 1,1", {"task": "q"}, "no column 'q'"),
        ("confidence,success / ,1 / NA,0", {}, "no other row has a confidence"),
        ("confidence,success / 0.5,1 / 0.5,", {}, "line 3: 'success' is empty"),
        ("confidence,success / 0.5,unknown", {}, "'success' is 'unknown'"),
        ("confidence,success / #DIV/0!,1", {}, "not a finite number"),
        ("step,confidence,success / 0,1,1", {}, "Say whose steps these are"),
        ("task,step,confidence,success / a,0,1,1 / a,0,1,1", {}, "line 3: .*--episode none"),
        ("task,episode,confidence,success / a,0,1,1 / a,0,1,1", {}, "line 3: .*--step none"),
        ("label,pred,confidence / cat,0,1 / dog,1,1", {}, "ever in 'label'"),
        ("label,pred,confidence / cat,cat,1 / dog,,1", {}, "line 3: 'pred' is empty"),
        ("label,pred,prob" + ONE_CLASS, {}, "probability of one class"),
        ("label,pred,prob" + " / 0,0,0.1 / 0,1,0.4" * 10, {}, "probability of one class"),
        ("prediction,outcome,conf / 1,1,0.9 / 0,1,0.6 / 0,0,0.7", {}, "may be the true label"),
        ("a,b,confidence / 1,1,1", {"predicted": "a"}, "no column 'label'"),
        ("a,b,confidence / 1,1,1", {"predicted": "a", "success": "b"}, "either --success"),
    ],
)
def test_what_has_two_meanings_or_none_is_refused(text, names, message, read):
    with pytest.raises(ValueError, match=message):
        read(text, **names)


def test_a_workbook_gives_what_its_data_frame_does(cli, summary):
    rows = rollouts(tasks=3).assign(confidence=lambda rows: (1 + rows.confidence).round(3))
    rows.loc[3, "confidence"] = np.nan
    with pd.ExcelWriter("t.xlsx") as book:
        rows.to_excel(book, sheet_name="All", startrow=2)
        rows.head().to_excel(book, sheet_name="Some")
    status, _, err = cli("diagnose", "t.xlsx")
    assert (status, err.count("\n"), "--sheet" in err) == (2, 1, True)
    found = summary("diagnose", "t.xlsx", "--sheet", "All", "--scale", "score", "--draws", 0)
    expected = cco.diagnose(rows, scale="score", draws=0)
    assert (found["aurc"], found["blank_confidences"]) == (expected.aurc, 1)
    assert cco.diagnose("t.xlsx", sheet="Some", scale="score", draws=0).rows == 4


def test_an_outcome_beside_an_answer_says_whether_it_was_right(read):
    signal, _ = read("prediction,result,confidence / Paris,correct,0.9 / ,wrong,0.2")
    assert signal.success.tolist() == [True, False]
