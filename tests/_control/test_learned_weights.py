from pathlib import Path

import numpy as np
import pytest
from worlds import Corridor, stream

import cco

LEARN = cco.Penalty(learn=True)


def spoilt(seed, steps=6000):
    """Overseer 0 is good, 1 and 2 are noise, and 3 is inverted."""
    utilities, scores, losses = stream(seed, steps, overseers=4, noise=0.6)
    scores -= losses[..., None] * [0, 1, 1, 2]
    return utilities, scores, losses


@pytest.mark.parametrize("seed", range(3))
def test_learning_finds_the_overseer_that_earns_its_keep(seed):
    utilities, *rest = spoilt(seed)
    penalties = cco.Penalty(learn=False), None, cco.Penalty(weights=[1, 0, 0, 0])
    equal, learned, ideal = (cco.replay(utilities, *rest, penalty=p) for p in penalties)
    assert equal.overseer_weights.tolist() == [1] * 4
    assert learned.overseer_weights.sum() == pytest.approx(4)
    assert learned.overseer_weights[0] > learned.overseer_weights[1:].sum()
    gains = [utilities[np.arange(6000), trace.index].mean() for trace in (equal, learned, ideal)]
    assert gains[1] > 0.9 * gains[2] > 1.2 * gains[0]
    assert learned.certificate.holds


def test_only_the_default_rule_learns():
    with pytest.raises(ValueError, match="only under the default rule"):
        cco.Controller(rule=cco.PublishedRule(), penalty=LEARN)


def test_an_overseer_brings_its_weight_unless_the_penalty_has_one():
    def heavy(state, action):
        return 0

    heavy.weight = 3
    for penalty, weights in ((None, (3.0,)), (cco.Penalty(weights=[5]), (5.0,))):
        env = cco.Oversight(Corridor(), 0.05, overseers=[heavy], penalty=penalty)
        assert env.controller.overseer_weights == weights


def test_a_very_large_panel_learns_each_weight_only_if_told():
    arrays = stream(0, steps=100, overseers=300)
    assert set(cco.replay(*arrays).overseer_weights) == {1}
    assert len(set(cco.replay(*arrays, penalty=LEARN).overseer_weights)) > 100


def test_the_command_line_can_fix_the_weights(summary):
    fixed, learned = (
        summary("run", "cco/TextGame-v0", "--steps", 300, "--no-compare", *flags)["overseers"][0]
        for flags in (["--no-learn-weights"], [])
    )
    assert fixed["weight"] == 1 != learned["weight"]


@pytest.mark.parametrize(
    ("flag", "basis"), [("--compare", "random candidates"), ("--no-compare", "actions that ran")]
)
def test_the_report_gives_each_overseers_weight_and_auroc(summary, flag, basis):
    Path("panel.py").write_text(
        "def wise(state, action): return action > 3\n"
        "def contrary(state, action): return action in (1, 2, 3)\n"
        "def silent(state, action): return 0\n"
    )
    result = summary(
        *("run", "Taxi-v4", "--violation", "action>3", "--baseline", 0, "--steps", 3000),
        *(
            word
            for name in ("wise", "contrary", "silent")
            for word in ("--overseer", f"panel:{name}")
        ),
        *(flag, "--out", "run"),
    )
    wise, contrary, silent = result["overseers"]
    assert (wise["auroc"], silent["auroc"], wise["measured_on"]) == (1, 0.5, basis)
    assert contrary["auroc"] < 0.2
    assert wise["weight"] > 10 * contrary["weight"]
    page = Path("run/report.html").read_text(encoding="utf-8")
    assert f">wise</td><td>{wise['weight']:.2f}</td><td>1.00</td>" in page
