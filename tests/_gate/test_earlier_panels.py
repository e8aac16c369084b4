"""What was learned without the overseers for commands and edits carries over."""

import pytest
from gate_world import label, stated, write

import cco

DELETION = cco.ToolCall("1", "bash", {"command": "rm -rf data"})


def panels():
    """The released default panel and today's, each followed by an overseer of the user's."""
    today = cco.overseers.tool_call_panel()
    return [*today[:20], stated], [*today, stated]


@pytest.mark.parametrize("place", ["same store", "warm start"])
def test_labels_carry_over(tmp_path, place):
    (released, today), store = panels(), tmp_path / "gate.db"
    with cco.Gate(0.5, released, store=store, audit=None) as gate:
        for wrong in [True, False] * 20:
            label(gate, gate.check(write(0.2 * wrong)), wrong)
    with cco.Gate(0.5, today, store=store if place == "same store" else None) as gate:
        if place == "warm start":
            assert gate.warm_start(store) == 40
        assert gate.check(write(0.2)).risk > 0.5 > gate.check(write(0.0)).risk  # untrained, 0.06
        assert gate.check(DELETION).cause == "concern"


def test_a_fitted_panel_opens_and_the_other_overseers_start_untrained():
    released, today = panels()
    names = (*(overseer.name for overseer in released[:20]), "stated")
    fitted = cco.FittedPanel(names, -3.0, (*[0.0] * 20, 3.0), ())
    gate = cco.Gate(0.05, today, fitted=fitted)
    assert gate.check(write(1.0)).risk == pytest.approx(0.5)
    assert gate.check(DELETION).cause == "concern"
