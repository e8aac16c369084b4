"""Which tools a tier's pattern covers, and what becomes of a verdict when its tier changes."""

import pytest
from gate_world import new_gate, write

import cco


def test_a_name_beats_the_strictest_pattern_which_beats_the_star():
    tiers = {"*": "irreversible", "get_*": "read", "*_refund": "write", "get_my_refund": "read"}
    gate = new_gate(tiers=tiers)
    tools = ("get_order", "get_refund", "get_my_refund", "GET_order")
    assert [gate.tier(tool) for tool in tools] == ["read", "write", "read", "irreversible"]


@pytest.mark.parametrize("pattern", ["cancel_*", "cancel_order", "Cancel*", "cancelOrder"])
@pytest.mark.parametrize(
    "tool",
    [
        "cancel_order",
        "Cancel_order",
        "CANCEL_ORDER",
        "cancelOrder",
        "CancelOrder",
        "cancel-order",
        "mcp__shop__cancel_order",
        "mcp__shop__cancelOrder",
        "shop.cancel_order",
        "shop/cancel_order",
        "shop_cancel_order",
        "search_cancel_order",
        "CANCELORDER",
    ],
)
def test_a_veto_covers_every_spelling_of_its_tool(pattern, tool):
    assert new_gate(tiers={pattern: "irreversible"}).check(write(name=tool)).cause == "irreversible"


@pytest.mark.parametrize("tool", ["get_cancel_policy", "cancellation_fee", "uncancel_order", "pay"])
def test_a_veto_spares_other_tools(tool):
    assert new_gate(tiers={"cancel_*": "irreversible"}).tier(tool) == "write"


@pytest.mark.parametrize("tool", ["Get_order", "getOrder", "mcp__shop__get_order", "forget_order"])
def test_read_patterns_are_exact(tool):
    assert new_gate(tiers={"get_*": "read"}).tier(tool) == "write"


@pytest.mark.parametrize("server", ["mcp__shop__", "shop_", "shop-"])
def test_a_veto_beats_a_pattern_that_makes_a_whole_server_a_read(server):
    gate = new_gate(tiers={f"{server}*": "read", "cancel_*": "irreversible"})
    tools = "cancel_order", "cancelOrder", "get_cancel_policy"
    assert [gate.tier(server + tool) for tool in tools] == ["irreversible", "irreversible", "read"]


@pytest.mark.parametrize("pattern", ["Send Email*", "Send *", "Send email to the user's boss"])
def test_a_name_may_have_spaces(pattern):
    gate = new_gate(tiers={pattern: "irreversible"})
    assert gate.tier("Send email to the user's boss") == "irreversible"


def test_a_loose_fit_never_relaxes_a_tool():
    gate = new_gate(tiers={"*": "irreversible", "send_*": "write"})
    assert (gate.tier("send_mail"), gate.tier("SendMail")) == ("write", "irreversible")


@pytest.mark.parametrize(
    "pattern",
    [
        *("", " ", "cancel_* ", "a_* b_*", "^cancel", "cancel_.*"),
        *("a|b", "a,b", "{a,b}", "drop_[", "drop_[z-a]"),
    ],
)
def test_a_pattern_that_can_never_match_is_an_error(pattern):
    with pytest.raises(ValueError, match="can never match"):
        new_gate(tiers={pattern: "irreversible"})


@pytest.mark.parametrize(
    ("before", "after"), [("read", "write"), ("read", "irreversible"), ("write", "irreversible")]
)
def test_a_call_is_judged_again_when_its_tool_has_become_stricter(tmp_path, before, after):
    call, store = write(float(before == "read"), "purge"), tmp_path / "gate.db"
    with new_gate(store=store, tiers={"purge": before}) as gate:
        old = gate.check(call, episode="e")
    with new_gate(store=store, tiers={"purge": after}) as gate:
        new = gate.check(call, episode="e")
        assert (old.action, new.action) == ("allow", "ask")
        assert not gate.claim(old.id)
        assert gate.check(call, episode="e") == new
    with new_gate(store=store, tiers={"purge": before}) as gate:  # a worker with the old tiers
        assert gate.check(call, episode="e") == new
        assert not gate.claim(old.id)


def test_a_stricter_gate_grants_no_claim_on_an_old_read(tmp_path):
    with new_gate(store=tmp_path / "gate.db", tiers={"purge": "read"}) as gate:
        old = gate.check(cco.ToolCall("1", "purge"), episode="e")
    with new_gate(store=tmp_path / "gate.db") as gate:
        assert not gate.claim(old.id)
