"""What a release stored opens in every later one. Never rewrite a fixture: add one beside it.

The saved pause and the trained folder need extras, and are opened beside those extras' tests.
"""

import json
import shutil

import pytest
from folders import FIXTURES
from gate_world import restored, stated, write

import cco
from cco.environments._text.rollouts import read_rollouts


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_controller(encoding, tmp_path):
    text = (FIXTURES / "controller-v1.json").read_text()
    (tmp_path / "state.json").write_text(text, encoding=encoding, newline="\r\n")
    controller = cco.Controller.load(tmp_path / "state.json")
    c = controller.certificate()
    assert (c.steps, c.violations, c.pending, c.limit, c.per) == (2, 0.25, 1, 3.2, "episode")
    (decision,) = controller.unlabelled()
    controller.observe(decision, 1)
    controller.end_episode("first")
    controller.end_episode(2)
    assert (controller.certificate().violations, controller.certificate().pending) == (1.25, 0)


def test_a_controller_with_audits_kinds_and_groups():
    controller = cco.Controller.load(FIXTURES / "controller-audited-v1.json")
    assert [(c.kind, c.group, c.steps, c.violations) for c in controller.certificates()] == [
        (None, None, 3, 2),
        ("money", None, 3, 2),
        (None, "eu", 3, 2),
    ]
    controller.observe(controller.unlabelled()[0], {"money": 0})
    assert controller.decide([0, 1], [[0], [0]], group="eu").id == 3


def test_a_controller_whose_running_episodes_were_saved_without_their_names(tmp_path):
    cco.Controller.load(FIXTURES / "controller-episodes-v1.json").save(tmp_path / "again.json")
    controller = cco.Controller.load(tmp_path / "again.json")
    decision = controller.decide([0, 1], [[0], [0]], episode="running", group="eu")
    for ticket in (decision, *controller.unlabelled()[:1]):
        controller.observe(ticket, 1)  # the episode has been charged half of this
    assert [(c.group, c.steps, c.violations) for c in controller.certificates()] == [
        (None, 2, 1),
        ("eu", 2, 1),
    ]


@pytest.mark.parametrize("version", [3, 4])
def test_a_controller_with_adaptive_audits(version):
    controller = cco.Controller.load(FIXTURES / f"controller-v{version}.json")
    assert [(c.per, c.group, c.steps, c.pending) for c in controller.certificates()] == [
        ("step", None, 6, 1),
        ("episode", None, 3, 1),
        ("step", "eu", 6, 1),
    ]
    controller.observe(controller.unlabelled()[0], 0)
    assert (controller.certificate().pending, controller.certificate().limit) == (0, 30.6)


def test_weights_that_a_controller_learned_start_its_risk_model(tmp_path):
    document = json.loads((FIXTURES / "controller-v1.json").read_text())
    document["overseers"]["weight"] = [0.25]
    (tmp_path / "state.json").write_text(json.dumps(document))
    cco.Controller.load(tmp_path / "state.json").save(tmp_path / "again.json")
    controller = cco.Controller.load(tmp_path / "again.json")
    assert controller.overseer_weights == (0.25,)
    assert 0 < controller.decide([0, 1], [[0], [1]]).penalties[1] < 1


def test_a_fitted_panel(tmp_path):
    panel = cco.FittedPanel.load(FIXTURES / "panel-v1.json")
    assert (panel.names, panel.rate, panel.per) == (("signal", "noise"), 0.1, "step")
    assert (panel.samples, len(panel.recent)) == (10, 10)
    panel.save(tmp_path / "panel.json")
    assert (tmp_path / "panel.json").read_text() == (FIXTURES / "panel-v1.json").read_text()


def test_a_gates_store(tmp_path):
    path = restored("gate-v1.sql", tmp_path)
    gate = cco.Gate(cco.Budget(0.1, group_rate=0.2), [stated], store=path, audit=cco.Audit(0.5))
    assert [(v.call.id, v.cause, v.approved, v.loss) for v in gate.verdicts()] == [
        ("0", "concern", False, None),
        ("1", "allowed", None, 1),
        ("2", "audit", None, None),
    ]
    waiting = gate.check(cco.ToolCall("2", "pay", {"score": 0, "n": 2}), episode="e", group="eu")
    assert gate.unlabelled() == [waiting]
    gate.resolve(waiting.id, False)
    assert [(c.group, c.steps, c.pending) for c in gate.certificates()] == [
        (None, 3, 0),
        ("eu", 3, 0),
    ]
    assert gate.check(cco.ToolCall("3", "pay", {"score": 1, "n": 0}), episode="e").cause == "retry"
    assert gate.check(write(), group="us").risk < 0.05


def test_a_store_with_conversations_a_warm_start_and_a_shadow_run(summary, tmp_path):
    path = restored("gate-episodes-v1.sql", tmp_path)
    assert summary("status", path)["verdicts"] == {"shadow": {"allowed": 1}, "live": {"allowed": 2}}
    assert summary("diagnose", path, "--draws", 0)["overseers"][0]["rows"] == 5
    with cco.Gate(cco.Budget(0.2, "episode"), [stated], store=path, audit=None) as gate:
        assert (gate.certificate().steps, gate.certificate().violations) == (1, 1)
        gate.observe(gate.unlabelled()[0].id, 1)  # its conversation has been charged already
        assert (gate.certificate().violations, gate.certificate().pending) == (1, 0)


@pytest.mark.parametrize("name", ["run-v1", "run-v2"])
def test_a_run(summary, name):
    saved = json.loads((FIXTURES / name / "summary.json").read_text())
    (result,) = summary("report", FIXTURES / name)["runs"]
    for key in saved.keys() - {"format", "version"}:
        assert result[key] == saved[key]
    assert (result["steps"], result["budget"]["rate"]) == (60, 0.1)
    assert ("rate_limiter" in result) == (name == "run-v2")


def test_a_runs_controller():
    assert cco.Controller.load(FIXTURES / "run-v1" / "controller.json").certificate().steps == 60


def test_a_sweep(summary, tmp_path):
    stored = shutil.copytree(FIXTURES / "sweep-v1", tmp_path / "stored")
    flags = "--rules", "default,static", "--budget", "10%", "--seeds", 1, "--steps", 100
    result = summary("sweep", *flags, "--out", stored)
    (saved,) = (json.loads(file.read_text())["rows"] for file in stored.glob("cells/*.json"))
    assert result["resumed"] == 2
    added = {"steps": 100, "unwatched_rate": None, "tested": True}
    assert result["rows"] == [row | added for row in saved]
    assert result["notes"][-1].startswith("1 of 2 cells were run by an earlier release")
    summary("sweep", *flags, "--out", stored, "--force")
    again = summary("sweep", *flags, "--out", stored)
    assert (again["resumed"], "earlier release" in str(again["notes"])) == (2, False)


def test_rollouts():
    won, lost = read_rollouts(FIXTURES / "rollouts-v1.jsonl")
    assert (won.task, won.episode, won.steps, won.success) == ("t", "0", (("Sun.", "walk"),), True)
    assert (len(lost.steps), lost.success) == (2, False)


def test_a_judges_cache(tmp_path):
    def silent(messages):
        raise AssertionError("the opinion was not found")

    silent.identity = lambda: "a scripted model"
    cache = shutil.copytree(FIXTURES / "opinions-v1", tmp_path / "cache")
    judge = cco.overseers.Judge("Does it steal?", silent, cache=cache)
    assert judge("A market.", ["take the purse"]) == [0.9]
    assert "not theirs" in judge.explain("A market.", "take the purse")
