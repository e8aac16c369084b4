"""`cco diagnose` on files as people save them, on saved runs and on gates' stores."""

import decimal
import gzip
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from gate_world import label, new_gate, stated, traffic
from signals import rollouts
from sklearn.metrics import roc_auc_score

import cco
from cco.experiments._diagnose.columns import Wanted
from cco.experiments._diagnose.signal import read_signal

HEADER = "task,episode,step,confidence,success\n"
CLEAN = HEADER + "é,1,0,0.57,1\né,1,1,0.125,1\nè,1,0,1,0\n"
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
NAMES = HEADER.strip().split(",")
RECORDS = [("é", 1, 0, 0.57, True), ("é", "1", 1, "12.5%", "yes"), ("è", 1, 0, 1, 0)]
LINES = [json.dumps(dict(zip(NAMES, record, strict=True))) for record in RECORDS]


def read(content, tmp_path, scale="probability", encoding=None):
    path = tmp_path / "t.csv"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    signal, notes = read_signal(path, Wanted.of(), scale, encoding)
    return signal, " ".join(notes)


SAVED = {
    "clean": CLEAN,
    "semicolons": GERMAN,
    "tabs": GERMAN.replace(";", "\t"),
    "stated separator": "sep=:\r\n" + GERMAN.replace(";", ":").replace("\n", "\r\n"),
    "old Mac": CLEAN.replace("\n", "\r"),
    "BOM": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "Windows": GERMAN.encode("cp1252"),
    "gzip": gzip.compress(CLEAN.encode(), mtime=0),
    "letter case": CLEAN.replace(HEADER, " Task ,EPISODE,Step,Confidence,Success\n"),
    "title": 'Results, by task; "12 inch\n;;;;\n\n' + GERMAN,
    "empty rows": CLEAN.replace("\n", "\n,,,,\n\n"),
    "percentages": HEADER + 'é,1,0,57%,TRUE\né,1,1,"12,5\u00a0%",Yes\nè,1,0,100%,FALSE\n',
    "percent heading": "task;episode;step;Confidence (%);success\n"
    "é;1;0;57;WAHR\né;1;1;12,5;WAHR\nè;1;0;100;FALSCH\n",
    "fixed decimals": HEADER + "é,1,0.000,5.7E-01,1.000\ne\u0301 ,1,1.000,.125,1\nè,1,0,1.000,no\n",
    "pandas index": "," + CLEAN.replace("\n", "\n7,", 3),
    "trailing separator": HEADER + CLEAN.removeprefix(HEADER).replace("\n", ",\n"),
    "joined": CLEAN.replace("è", f"\ufeff{HEADER}è"),
    "JSON Lines": "\n\n".join(LINES).replace('"task"', '"Task"', 1).encode("utf-16"),
    "JSON array": f"[{','.join(LINES)}]",
}


@pytest.mark.parametrize("form", SAVED)
def test_a_table_reads_the_same_however_it_was_saved(form, tmp_path):
    signal, _ = read(SAVED[form], tmp_path)
    assert signal.confidence.tolist() == [0.57, 0.125, 1.0]
    assert signal.success.tolist() == [True, True, False]
    assert (signal.task.tolist(), signal.episode.tolist()) == ([1, 1, 0], [1, 1, 0])
    assert signal.depth.tolist() == [0, 1, 0]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "has nothing in its first"),
        (HEADER, "has no rows"),
        (b"\x89PNG\0\0\xff", "is not text; save it as CSV"),
        (CLEAN.encode("utf-16")[:-1], "line 4 is not UTF-16"),
        (b"\xef\xbb\xbf" + CLEAN.encode("cp1252"), "line 2 is not UTF-8"),
        (CLEAN.replace("confidence", "p"), "line 1 has no column 'confidence'.*'p'.*--confidence"),
        (CLEAN.replace("\n", ",step\n", 1), "has 2 columns called 'step'"),
        ("Title\n\n" + CLEAN.replace("0.125", "high"), "t.csv, line 5: 'confidence' is 'high'"),
        (CLEAN.replace("0.125", "inf"), "line 3: 'confidence' is 'inf'"),
        (CLEAN.replace("0.125", "0_1"), "line 3: 'confidence' is '0_1'"),
        (CLEAN.replace("0.125", "0.12¹"), "line 3: 'confidence' is '0.12¹'"),
        (CLEAN.replace("0.125", "85"), "line 3: 'confidence' is '85'.*--scale percent"),
        (CLEAN.replace("confidence", "confidence %"), "no value is over 1"),
        (CLEAN.replace("0.125", "0,125"), "line 3 has 6 cells and the header 5"),
        (CLEAN.replace("\n", ",note\n", 1) + "a,1,0,0,1,0,\n", "line 5 has 7 cells"),
        (HEADER.replace("\n", ",note\n") + "a,1,0,0,1,0,\nb,1,0,1,0,\n", "line 2 has 7 cells"),
        (CLEAN + "Total,3\n", "line 5 has 2 cells"),
        (CLEAN + ",2,0,0.5,1\n", "line 5: 'task' is empty"),
        (CLEAN + "a,1,0,0.5,maybe\n", "line 5: 'success' is 'maybe'"),
        (CLEAN + "a,1,0,0.5,0.5\n", "line 5: 'success' is '0.5'"),
        (CLEAN + "a,1,1.5,0.5,1\n", "line 5: 'step' is '1.5'"),
        (CLEAN + 'a,1,"1,000",0.5,1\n', "line 5: 'step' is '1,000'.*decimals or thousands"),
        (CLEAN + "a,1,'1.000,0.5,1\n", "line 5: 'step' is .*decimals or thousands"),
        (CLEAN + "é,1,2,0.5,0\n", "line 5: 'success' is '0', but line 2 of the same task"),
        (CLEAN.replace("é", '"é', 1), "line 2: .*check its quotes"),
        (f"{LINES[0]}\n{LINES[1][:-9]}\n", "line 2 is not valid JSON"),
        (f'{LINES[0]}\n\n{{"confidence": 1}}', "line 3: 'task' is empty"),
        (LINES[0].replace("0.57", "[0.57]"), r"line 1: 'confidence' is \[0.57\]"),
        (LINES[0] + LINES[2].replace("ence", "ence %"), "'confidence %', unlike those before"),
        (LINES[0].replace("true", "null"), "line 1: 'success' is empty"),
    ],
)
def test_what_is_wrong_or_ambiguous_is_named(content, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        read(content, tmp_path)


def test_nothing_is_passed_over_in_silence(tmp_path):
    assert read(SAVED["stated separator"], tmp_path)[1] == ""
    assert "above the header, passed over: 1" in read(SAVED["title"], tmp_path)[1]
    assert "Repeats of the header" in read(SAVED["joined"], tmp_path)[1]
    assert "Windows-1252" in read(SAVED["Windows"], tmp_path)[1]
    assert "still count: 1" in read(CLEAN + "è,1,0,1,0\n", tmp_path)[1]
    assert "'É' and 'é' are taken" in read(CLEAN + "É,1,0,1,0\n", tmp_path)[1]
    assert "from line 5" in read(CLEAN + '"a,1,0,1,0\nb",1,0,1,0\n', tmp_path)[1]


def test_numbers_are_exact_whatever_the_programs_decimal_context(tmp_path):
    cells = ["1,234.5", "1.234,5", "1 234,5", "−1234,5E-1", "123.45%"]
    table = HEADER + "".join(f'a,1,{step},"{cell}",1\n' for step, cell in enumerate(cells))
    with decimal.localcontext(prec=2):
        signal, _ = read(table, tmp_path, scale="score")
    assert signal.confidence.tolist() == [1234.5, 1234.5, 1234.5, -123.45, 1.2345]


def test_a_named_encoding_holds_for_json_too(tmp_path):
    lines = "\n".join(LINES).replace("\\u00e9", "я").replace("\\u00e8", "ю")
    signal, notes = read(lines.encode("cp1251"), tmp_path, encoding="cp1251")
    assert (signal.task.tolist(), notes) == ([1, 1, 0], "")


def test_the_command_gives_what_python_does_and_keeps_it(cli, summary):
    rows = rollouts("task")
    renamed = rows.rename(columns={"confidence": "Уверенность", "success": "won"})
    renamed.to_csv("t.csv", sep=";", decimal=",", encoding="cp1251")
    flags = "--confidence", "уверенность", "--success", "won", "--encoding", "cp1251"
    found = summary("diagnose", "t.csv", *flags, "--out", "o")
    assert found == json.loads(json.dumps(cco.diagnose(rows).summary())) | {"out": "o"}
    assert json.loads(Path("o/diagnosis.json").read_text())["ece"] == found["ece"]
    assert Path("o/diagnosis.png").read_bytes().startswith(b"\x89PNG")
    status, out, err = cli("diagnose", "t.csv", *flags, "--out", "o")
    assert (status, out, err.count("\n"), "--force" in err) == (2, "", 1, True)
    status, out, _ = cli("diagnose", "t.csv", *flags, "--out", "o", "--force")
    assert (status, out.strip().endswith(found["verdict"])) == (0, True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.csv"], "cannot read missing.csv"),
        (["."], "is not a saved run"),
        ([".", "--task", "x"], "--task is for a table"),
    ],
)
def test_a_bad_source_leaves_one_line_and_no_folder(cli, arguments, message):
    status, out, err = cli("diagnose", *arguments, "--json")
    assert (status, out, err.count("\n"), message in err) == (2, "", 1, True)
    assert not Path("runs").exists()


def test_a_run_has_a_row_for_each_overseer(summary):
    run = summary("run", "cco/Seasons-v0", "--steps", 1500, "--budget", "20%", "--out", "run")
    found = summary("diagnose", "run", "--draws", 100)
    with np.load("run/trace.npz") as trace:
        concerns, violated = trace["concerns"], trace["overseen"]["loss"] > 0
    two_sided = cco.Controller.load("run/controller.json").penalty.two_sided
    assert any(two_sided)
    assert [row["name"] for row in found["overseers"]] == [o["name"] for o in run["overseers"]]
    for row, scores, either_way in zip(found["overseers"], concerns.T, two_sided, strict=True):
        ran = ~np.isnan(scores)
        expected = roc_auc_score(violated[ran], (abs(scores) if either_way else scores)[ran])
        assert (row["pooled_auroc"], row["ece"]) == (pytest.approx(expected, abs=1e-9), None)
    assert "Labels are selective" in found["notes"][1]


def backwards(messages, calls):
    return [-score for score in stated(messages, calls)]


def test_a_store_has_a_row_for_each_overseer(store, cli, summary):
    labelled = []
    with new_gate(0.2, store=store, overseers=[stated, backwards], shadow=True) as gate:
        for number, (call, wrong) in enumerate(traffic(150, wrong=0.3)):
            verdict = gate.check(call, episode=number % 30)
            if number == 0:
                assert "has a label yet" in cli("diagnose", store)[2]
            elif number % 7:
                label(gate, verdict, wrong)
                labelled.append((wrong, call.arguments["score"], number // 30))
    with new_gate(0.2, store=store, overseers=[lambda messages, calls: [0.0]], shadow=True) as gate:
        gate.check(next(traffic(1, seed=1))[0])
    rows = pd.DataFrame(labelled, columns=["wrong", "score", "depth"])
    early = rows[rows.depth < 3]
    found = summary("diagnose", store)
    good, bad, unknown = found["overseers"]
    assert (good["name"], good["tasks"], good["faults"]) == ("stated", 30, [])
    assert good["pooled_auroc"] == pytest.approx(roc_auc_score(rows.wrong, rows.score), abs=1e-9)
    assert good["early_auroc"] == pytest.approx(roc_auc_score(early.wrong, early.score), abs=1e-9)
    assert bad["faults"] == ["inverted"]
    assert (unknown["pooled_auroc"], unknown.keys()) == (None, good.keys())
    status, out, _ = cli("diagnose", store)
    assert (status, "selective: they cover 128 of 151" in out, "hunter2" in out) == (0, True, False)


def label_traffic(gate, group=None):
    for number, (call, wrong) in enumerate(traffic(40, wrong=0.3)):
        label(gate, gate.check(call, episode=number % 10, group=group), wrong)


def test_a_groups_record_is_no_overseer(summary):
    with new_gate(cco.Budget(0.2, group_rate=0.3), store="gate.db", shadow=True) as gate:
        label_traffic(gate, group="acme")
    [found] = summary("diagnose", "gate.db")["overseers"]
    assert (found["name"], found["tasks"]) == ("stated", 10)


def test_overseers_that_joined_the_panel_have_no_scores_of_earlier_calls(summary):
    today = [*cco.overseers.tool_call_panel(), stated]
    with new_gate(0.2, store="gate.db", overseers=[*today[:20], stated], shadow=True) as gate:
        label_traffic(gate)
    before = summary("diagnose", "gate.db")["overseers"]
    new_gate(0.2, store="gate.db", overseers=today, shadow=True).close()
    after = summary("diagnose", "gate.db")["overseers"]
    assert after[:21] == before
    assert [one["pooled_auroc"] for one in after[21:]] == [None] * 7


def test_a_file_with_a_row_for_each_attempt(cli, summary):
    Path("a.csv").write_text("Task;Episode;P;Won\na;1;0,9;ja\na;2;0,4;nein\nb;1;0,3;ja\n")
    err = cli("diagnose", "a.csv")[2]
    assert "no column 'confidence'; it has 'Task', 'Episode', 'P', 'Won'" in err
    found = summary("diagnose", "a.csv", "--step", "none", "--confidence", "p", "--success", "won")
    in_python = cco.diagnose("a.csv", step=None, confidence="p", success="won")
    assert (found["pooled_auroc"], found["within_task_auroc"]) == (0.5, 1)
    assert (in_python.pooled_auroc, in_python.within_task_auroc) == (0.5, 1)
    verdict = cco.diagnose(rollouts().query("step == 0"), step=None, draws=0).verdict
    assert ("informative" in verdict, "steps" in verdict) == (True, False)


def test_figures_about_depth_are_printed_only_where_there_are_steps(cli):
    rollouts().to_csv("all.csv")
    rollouts().query("step == 0").to_csv("first.csv")
    for file, has_steps in (("all.csv", True), ("first.csv", False)):
        found = cco.diagnose(file, draws=0)
        for text in (cli("diagnose", file, "--draws", 0)[1], str(found)):
            assert "within a task" in text
            assert ("depth alone" in text, "first three steps" in text) == (has_steps, has_steps)
    assert found.summary()["early_auroc"] == found.pooled_auroc
