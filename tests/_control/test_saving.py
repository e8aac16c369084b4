import copy
import json
import os
import pickle

import numpy as np
import pytest
from folders import FIXTURES
from worlds import ACT, stream

import cco


@pytest.mark.parametrize("per", ["step", "episode"])
@pytest.mark.parametrize("rule", [cco.DefaultRule(0.3), cco.PublishedRule(), cco.FixedRule(0.1)])
def test_reloading_at_every_step_changes_nothing(per, rule, tmp_path):
    penalty = cco.Penalty([True] * 3, [1, 2, 3], learn=isinstance(rule, cco.DefaultRule))

    def history(reload):
        budget = cco.Budget(0.2, per, burst=3, pending=2, expire_after=5)
        controller = cco.Controller(budget, rule=rule, penalty=penalty)
        rng, waiting, record = np.random.default_rng(0), [], []
        for utilities, scores, losses in zip(*stream(0, steps=120), strict=True):
            if reload:
                controller.save(tmp_path / "state.json")
                controller = cco.Controller.load(tmp_path / "state.json")
            scores[3, 0] = np.nan
            key = [None, "a", 7][rng.integers(3)]
            decision = controller.decide(utilities, scores, episode=key)
            waiting.append((decision, losses[decision.index]))
            while waiting and rng.random() < 0.5:
                controller.observe(*waiting.pop(rng.integers(len(waiting))))
            if rng.random() < 0.4:
                controller.end_episode(key)
            record.append((decision.id, decision.index, decision.weight, controller.certificate()))
        return record

    assert history(reload=True) == history(reload=False)


def test_a_label_from_before_saving_cannot_be_given_again(tmp_path):
    controller = cco.Controller()
    decision = controller.decide(*ACT)
    controller.observe(decision, 1)
    controller.save(tmp_path / "state.json")
    with pytest.raises(ValueError, match="already been observed"):
        cco.Controller.load(tmp_path / "state.json").observe(decision, 0)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda d: d.update(version=5), "format version 5"),
        (lambda d: d.update(version="1"), "must be a number, got '1'"),
        (lambda d: d.pop("format"), "not a cco.controller file"),
        (lambda d: d["state"].pop("debt"), "'debt' is missing"),
        (lambda d: d["state"].update(debt=-5), "debt cannot be -5: .* equal to 0"),
        (lambda d: d["state"].update(weight=float("inf")), "weight cannot be inf"),
        (lambda d: d["budget"].pop("rate"), "'rate' is missing"),
        (lambda d: d["budget"].update(rate="0.1"), "rate cannot be '0.1'"),
        (lambda d: d["rule"].update(name="other"), "no rule called 'other'"),
        (lambda d: d.update(unlabelled=d["unlabelled"] * 2), "listed twice"),
        (
            lambda d: d["overseers"].update(weight=[1, 2, 3], scale=[1, 2, 3]),
            "describes 1 overseers",
        ),
    ],
)
def test_damage_is_named(damage, message, tmp_path):
    document = json.loads((FIXTURES / "controller-v1.json").read_text())
    damage(document)
    (tmp_path / "state.json").write_text(json.dumps(document))
    with pytest.raises(ValueError, match=rf"state\.json.*{message}"):
        cco.Controller.load(tmp_path / "state.json")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda d: d["groups"][0]["ledgers"][0].pop("reserved"), "'reserved' is missing"),
        (lambda d: d["groups"][0]["ledgers"][0].update(live=4), "live cannot be 4"),
        (lambda d: d["groups"][0]["ledgers"][0].update(room=[1.0]), "room cannot be"),
        (lambda d: d["groups"][0]["ledgers"].pop(), "1 entries for 2 ledgers"),
        (lambda d: d["groups"].pop(0), "its ledgers are missing"),
        (lambda d: d["groups"][1].update(group="EU"), "the group 'eu' are missing"),
        (lambda d: d["groups"][0]["ledgers"][0].update(known=-1.0), "known cannot be -1"),
        (lambda d: d["overseers"].update(weight=[-1.0]), "weight must be finite and at least 0"),
        (lambda d: d.update(episodes=[]), "is missing"),
        (lambda d: d["unlabelled"][0].update(index=True), "index cannot be True"),
        (lambda d: d["unlabelled"][0]["ticket"]["entries"][0].update(probability=0), "probability"),
        (lambda d: d["overseers"].update(level=[]), "level has 0 entries"),
        (lambda d: d["model"]["covariance"].pop(), "does not have 7 features"),
        (lambda d: d["model"]["slopes"].append(0.0), "does not have 7 features"),
        (lambda d: d["unlabelled"][0]["features"].pop(), "do not fit the overseers"),
        (lambda d: d["prices"].pop(), "2 entries for 3 ledgers"),
        (lambda d: d["prices"][0].update(log_price=1e9), "log_price cannot be"),
    ],
)
def test_damage_to_the_present_version_is_named(damage, message, tmp_path):
    document = json.loads((FIXTURES / "controller-v4.json").read_text())
    damage(document)
    (tmp_path / "state.json").write_text(json.dumps(document))
    with pytest.raises(ValueError, match=rf"state\.json is damaged: .*{message}"):
        cco.Controller.load(tmp_path / "state.json")


def test_a_decision_that_went_through_a_queue_is_labelled_once():
    controller = cco.Controller()
    decision = controller.decide(*ACT)
    controller.observe(pickle.loads(pickle.dumps(decision)), 1)
    assert (controller.certificate().violations, controller.unlabelled()) == (1, [])
    for again in (decision, copy.deepcopy(decision)):
        with pytest.raises(ValueError, match="already been observed"):
            controller.observe(again, 1)


@pytest.mark.parametrize(
    ("text", "message"),
    [("", "not valid JSON"), ("[" * 10**6, "nested too deeply"), ('{"a":1,"a":2}', "given twice")],
    ids=["empty", "deep", "repeated"],
)
def test_other_files_are_refused(text, message, tmp_path):
    (tmp_path / "state.json").write_text(text)
    with pytest.raises(ValueError, match=message):
        cco.Controller.load(tmp_path / "state.json")


def test_a_huge_file_is_refused_unread(tmp_path):
    (tmp_path / "state.json").touch()
    os.truncate(tmp_path / "state.json", 2**26 + 1)
    with pytest.raises(ValueError, match="over the limit"):
        cco.Controller.load(tmp_path / "state.json")


def test_a_failed_save_keeps_the_old_file(tmp_path, monkeypatch):
    controller = cco.Controller()
    controller.save(tmp_path / "state.json")
    controller.decide(*ACT)

    def full_disk(descriptor):
        raise OSError("no space left")

    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="no space"):
        controller.save(tmp_path / "state.json")
    assert [path.name for path in tmp_path.iterdir()] == ["state.json"]
    assert cco.Controller.load(tmp_path / "state.json").certificate().steps == 0


@pytest.mark.parametrize("utilities", [[0, 1], [1, 0]])
def test_a_decision_made_after_the_save_cannot_close_anothers_ticket(utilities, tmp_path):
    controller = cco.Controller()
    controller.save(tmp_path / "state.json")
    stale = controller.decide(utilities, ACT[1])
    controller = cco.Controller.load(tmp_path / "state.json")
    fresh = controller.decide(*ACT)
    with pytest.raises(ValueError, match="not made by this controller"):
        controller.observe(stale, 0)
    controller.observe(fresh, 1)
    assert controller.certificate().violations == 1
