"""Folders of logs, and tables of labels."""

import csv
import io
import shutil
from pathlib import Path

import openpyxl
import pytest
from log_world import CASES, labels, write

import cco

# A table's own notes, on a title or a code page, are expected.
pytestmark = pytest.mark.filterwarnings("error::UserWarning", "ignore:log.labels.csv")


def conversation(id, *calls):
    """`calls` are (id, tool)."""
    turns = (
        {"role": "assistant", "tool_calls": [{"id": id, "name": tool, "arguments": {"n": n}}]}
        for n, (id, tool) in enumerate(calls)
    )
    return {"id": id, "messages": [{"role": "user", "content": "Go on."}, *turns]}


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "runs/a/b").mkdir(parents=True)
    shutil.copy(CASES / "agentdojo-run.json", tmp_path / "runs/a/b")
    shutil.copy(CASES / "inspect-log.eval", tmp_path / "runs")
    for name in ("README.md", ".DS_Store", "._inspect-log.eval", "a/plot.png"):
        (tmp_path / "runs" / name).write_bytes(b"\x00\xff")
    return tmp_path / "runs"


def test_a_folder_is_read_whole_and_once_beside_our_own_output(folder, summary):
    (folder / "a/loop").symlink_to(folder)
    first = summary("gate", "runs", "runs/inspect-log.eval")
    assert (first["writes"], first["out"]) == (2, "runs/gate")
    assert summary("gate", "runs")["notes"] == first["notes"]
    assert len(cco.read_log(folder)) == 2


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("config.json", '{"model": "m"}'),
        ("ids.json", '["a", "b"]'),
        ("count.json", "3"),
        ("empty.jsonl", ""),
        ("preds.jsonl", '{"instance_id": "a", "model_patch": ""}'),
        ("summaries.jsonl", '{"type": "summary", "leafUuid": "a"}'),
        ("chat.md", "# Chat"),
        ("run.txt", '{"messages": []}'),
        (".hidden.json", '{"messages": []}'),
    ],
)
def test_whatever_could_have_been_a_log_is_named(folder, summary, name, content):
    (folder / name).write_text(content)
    with pytest.warns(UserWarning, match=f"Passed over.*{name}"):
        assert len(cco.read_log(folder)) == 2
    assert name in summary("gate", "runs")["notes"][-2]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"messages": [', "not valid JSON"),
        ('{"messages": []}\n{"id": 2}', "line 2 has no 'messages'"),
        ('{"id": 1}\n{"Messages": []}', "line 1 has no 'messages'"),
        ('{"resourceSpans": []}', "OpenTelemetry"),
    ],
)
def test_a_log_that_cannot_be_read_stops_its_folder(folder, content, message):
    (folder / "a/bad.json").write_text(content)
    with pytest.raises(ValueError, match=rf"bad\.json.*{message}"):
        cco.read_log(folder)


def test_a_folder_without_logs_is_refused(tmp_path):
    (tmp_path / "notes.txt").touch()
    with pytest.raises(ValueError, match=r"holds no log of a conversation, only .*notes\.txt"):
        cco.read_log(tmp_path)


LOG = [
    conversation("007", ("1", "get_order"), ("1", "pay"), ("1", "refund")),
    conversation("=Zoë;-1", ("-1", "pay")),
    conversation("1e3", ("true", "pay")),
]
FILLED, LABELS = ["1", "0", "1", "0"], [None, 1, 0, 1, 0]


@pytest.fixture
def rows(summary):
    """The calls.csv of an unlabelled log, filled in."""
    summary("gate", write(Path("log.jsonl"), *LOG), "--out", "out")
    with open("out/calls.csv", encoding="utf-8-sig", newline="") as file:
        return [row | {"label": x} for row, x in zip(csv.DictReader(file), FILLED, strict=True)]


def table(rows, without=(), separator=","):
    text = io.StringIO()
    names = [name for name in rows[0] if name not in without]
    writer = csv.DictWriter(text, names, extrasaction="ignore", delimiter=separator)
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def changed(rows, **columns):
    return [row | {name: cells[n] for name, cells in columns.items()} for n, row in enumerate(rows)]


RETYPED = {"conversation": ["7", "7", "=Zoë;-1", "1,00E+03"], "call_id": [1, "1.0", -1, "TRUE"]}
SAVINGS = {
    "as written": lambda rows: table(rows).encode("utf-8-sig"),
    "semicolons": lambda rows: table(rows, ["key"], ";").encode("cp1252"),
    "utf-16": lambda rows: table(rows, ["key"], "\t").encode("utf-16"),
    "capitals and a title": lambda rows: ("Week 1\n\n" + table(rows).upper()).encode(),
    "reordered": lambda rows: table([dict(reversed(row.items())) for row in rows[::-1]]).encode(),
    "ids ruined": lambda rows: table(changed(rows, conversation=["2-Jan"] * 4)).encode(),
    "ids retyped": lambda rows: table(changed(rows, **RETYPED), ["key"]).encode(),
    "words": lambda rows: table(changed(rows, label=[" Wrong", "ok", "1,0", "RIGHT"])).encode(),
    "wrong?": lambda rows: table(
        changed(rows, label=[""] * 4, **{"Wrong?": ["yes", "no", "TRUE", "0"]})
    ).encode(),
    "right": lambda rows: table(changed(rows, right=["no", "1", "0", "y"]), ["label"]).encode(),
}


@pytest.mark.parametrize("way", SAVINGS)
def test_calls_csv_labels_its_log_however_it_was_saved(rows, way):
    Path("log.labels.csv").write_bytes(SAVINGS[way](rows))
    assert labels(cco.read_log("log.jsonl")) == LABELS


def test_labels_from_a_workbook_for_a_log_that_has_grown(rows):
    book = openpyxl.Workbook()
    for row in [("label", "key"), *((int(row["label"]), row["key"]) for row in rows)]:
        book.active.append(row)
    book.save("book.xlsx")
    longer = conversation("1e3", ("true", "pay"), ("2", "pay"))
    write(Path("log.jsonl"), conversation("new", ("1", "pay")), *LOG[:2], longer)
    assert labels(cco.read_log("log.jsonl", labels="book.xlsx")) == [None, *LABELS, None]


def test_a_table_corrects_the_labels_that_it_has_and_no_others(tmp_path):
    record = conversation(None, ("a", "pay"), ("b", "pay")) | {"labels": {"a": 0, "b": 0}}
    (tmp_path / "log.jsonl.labels.csv").write_text("call_id,label\na,1\nb\n")
    assert labels(cco.read_log(write(tmp_path / "log.jsonl", record))) == [1, 0]


def test_alike_calls_have_keys_of_their_own(summary):
    write(Path("log.jsonl"), *[conversation(None, ("a", "pay"))] * 2)
    asked = summary("gate", "log.jsonl", "--irreversible", "pay")["would_ask"]
    Path("log.labels.csv").write_text(table(changed(asked, label=[0, 1])))
    assert labels(cco.read_log("log.jsonl")) == [0, 1]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("call_id,label\n-1,TRUE", "line 2: the label 'TRUE' could mean wrong or right"),
        ("call_id,label\n-1,maybe", "a label must be 1 or 'wrong'"),
        ("call_id,label\n-1,1\nabsent,1", "line 3: no call in these logs has call_id 'absent'"),
        ("conversation,call_id,label\n007,-1,1", "no call in these logs has conversation '007'"),
        ("key,label\nk0,1", "no call in these logs has key 'k0'"),
        ("conversation,call_id,label\n007,1,1", "2 calls have conversation '007', call_id '1'"),
        ("call_id,label\n-1,1\n-1,0", "line 3: the call is labelled both right and wrong"),
        ("call_id,label\n,1", "nothing that names a call"),
        ("call_id,label\n-1,", "has no labels yet"),
        ("call_id,verdict\n-1,1", "no column 'label' or 'wrong' or 'right'"),
        ("tool,label\npay,1", "no column 'key' or 'conversation' or 'call_id'"),
    ],
)
def test_a_table_that_leaves_a_doubt_is_refused(cli, content, message):
    Path("marks.csv").write_text(content)
    status, out, err = cli("gate", write(Path("log.jsonl"), *LOG), "--labels", "marks.csv")
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert message in err


def test_labels_reach_the_command_and_whatever_learns(rows, cli, summary, monkeypatch):
    monkeypatch.setattr("cco.experiments._gate.command.tradeoff_png", lambda *arguments: b"")
    Path("out/calls.csv").write_text(filled := table(rows))
    status, _, err = cli(
        "gate", "log.jsonl", "--labels", "out/calls.csv", "--out", "out", "--force"
    )
    assert (status, "write over your labels" in err) == (2, True)
    result = summary("gate", "log.jsonl", "--labels", "out/calls.csv")
    assert (result["writes"], result["wrong"]) == (4, 2)
    write(Path("week/a/log.jsonl"), *LOG)
    Path("week/labels.csv").write_text(filled)
    assert cco.Gate(0.05).warm_start("week") == 4
    assert cco.fit_panel("week") == cco.fit_panel(cco.read_log("log.jsonl", labels="out/calls.csv"))


@pytest.mark.parametrize(("name", "given"), [("calls.csv", "."), ("labels.csv", "log.jsonl")])
def test_a_table_that_is_not_used_is_pointed_out(rows, name, given):
    Path(name).write_text(table(rows))
    with pytest.warns(UserWarning, match=f"Not read for labels.*{name}"):
        assert labels(cco.read_log(given)) == [None] * 5
