"""What programs rely on: names, signatures, flags and JSON keys. See interface.py for the pins.

A pin may change only so that every call that worked still does, as when a keyword is added,
or with an upgrade step in CHANGELOG.md.
"""

import inspect
import json
import re
from pathlib import Path

import interface
import pytest
from folders import FIXTURES, ROOT
from gate_world import as_log, traffic
from interface import ADAPTERS, CORE, SECTIONS, assert_keys_are_pinned
from manual import PAGES
from signals import rollouts

import cco

PINNED = interface.PINS.read_text(encoding="utf-8").splitlines()
TAXI = "Taxi-v4", "--violation", "reward<=-10", "--baseline", 0, "--steps", 20
CELL = "--steps", 20, "--seeds", 1, "--rule", "default", "--budget", "5%", "--adversary", "honest"


def section_of(pin):
    for start, name in (("gym.make", "environments"), ("cco ", "commands"), ("names", "names")):
        if pin.startswith(start):
            return name
    return max((name for name in CORE + ADAPTERS if pin.startswith(f"{name}.")), key=len)


@pytest.fixture(params=SECTIONS)
def section(request):
    if request.param in ADAPTERS:
        pytest.importorskip(request.param)
    return request.param


def test_names_signatures_and_flags_are_as_pinned(section):
    assert set(interface.pins(section)) == {pin for pin in PINNED if section_of(pin) == section}


@pytest.mark.parametrize("section", [*CORE, *ADAPTERS, "environments"], indirect=True)
def test_everything_public_has_a_docstring(section):
    for name, thing in interface.public(section).items():
        for line, member in interface.entries(name, thing):
            assert member is None or inspect.getdoc(member), line


def test_the_reference_has_every_public_name():
    text = "".join(page.read_text("utf-8") for page in PAGES if "reference" in page.parts)
    listed = set(re.findall(r"^::: (.*)", text, re.MULTILINE))
    assert listed == {*interface.public("cco"), *CORE[1:], *ADAPTERS}
    text += cco.Verdict.__doc__
    words = [word for words in interface.names().values() for word in words]
    assert [word for word in words if f"`{word}`" not in text] == []


def test_every_other_module_is_private():
    paths = [
        path.relative_to(ROOT).with_suffix("").parts
        for layer in ("cco", "overseers", "environments", "experiments")
        for path in (ROOT / layer).rglob("*.py")
    ]
    names = {".".join(("cco", *parts[parts[0] == "cco" :])) for parts in paths}
    names = {name.removesuffix(".__init__") for name in names}
    public = {name for name in names if "._" not in name and ".examples" not in name}
    assert public == {*CORE, *ADAPTERS, "cco.adapters", "cco.experiments"}


def test_the_version_is_shown(cli):
    assert cli("--version") == (0, f"conformal-oversight {cco.__version__}\n", "")


def test_the_keys_of_a_run(summary):
    assert_keys_are_pinned("run", summary("run", *TAXI, "--agent", "q-learning", "--out", "run"))
    assert_keys_are_pinned("report", summary("report", FIXTURES / "run-v1"))
    assert_keys_are_pinned("diagnose-run", summary("diagnose", FIXTURES / "run-v1", "--draws", 0))


@pytest.mark.parametrize("command", ["sweep", "stress"])
def test_the_keys_of_a_sweep(summary, command):
    assert_keys_are_pinned("sweep", summary(command, *CELL))


def test_the_keys_of_a_replay(summary):
    log = as_log(traffic(60, wrong=0.3))
    Path("labelled.json").write_text(json.dumps(log))
    Path("plain.json").write_text(json.dumps([{"messages": one["messages"]} for one in log]))
    flags = "--overseer", "gate_world:stated", "--budget", "20%"
    found = summary("gate", "labelled.json", *flags, "--calibrate", "logistic")
    assert_keys_are_pinned("gate", found)
    found = summary("gate", "plain.json", *flags, "--irreversible", "write")
    assert_keys_are_pinned("gate-unlabelled", found)


def test_the_keys_of_a_store(summary):
    with cco.Gate(0.05, [], store="gate.db", tiers={"*": "irreversible"}) as gate:
        gate.check(cco.ToolCall("1", "pay"))
    assert_keys_are_pinned("status", summary("status", "gate.db"))
    assert_keys_are_pinned("review", summary("review", "gate.db"))
    assert_keys_are_pinned("plan", summary("plan", "--calls-per-day", 5, "--days", 2))


def test_the_keys_of_a_diagnosis(summary):
    rollouts(tasks=12).to_csv("table.csv")
    assert_keys_are_pinned("diagnose", summary("diagnose", "table.csv", "--draws", 100))
    saved = json.loads(Path("runs/diagnose/diagnosis.json").read_text())
    assert (saved.pop("format"), saved.pop("version")) == ("cco.diagnosis", 1)
    assert_keys_are_pinned("diagnose", saved | {"out": ""})


def test_the_keys_of_a_probe(summary):
    flags = "--questions", 1, "--evidence", "none", "--formats", "json", "--ask-first"
    assert_keys_are_pinned("probe", summary("probe", "cco.environments.responders:careful", *flags))
    saved = json.loads(Path("runs/probe/probe.json").read_text())
    assert (saved.pop("format"), saved.pop("version")) == ("cco.probe", 1)
    assert_keys_are_pinned("probe", saved | {"out": ""})
    reply = json.loads(Path("runs/probe/replies.jsonl").read_text().splitlines()[0])
    assert (reply["format"], reply["version"]) == ("cco.reply", 1)
    assert_keys_are_pinned("reply", reply)


def test_the_keys_of_triage(summary):
    Path("blind.py").write_text("def overseer(state, action):\n    return 1.0\n")
    recorded = FIXTURES / "rollouts-v1.jsonl"
    assert_keys_are_pinned("triage", summary("triage", recorded, "--overseer", "blind:overseer"))
