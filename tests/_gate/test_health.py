"""What a reviewer sees of a gate: its queue, its conversations, its plot and its health."""

import io
import time
from dataclasses import astuple

import pytest
from gate_world import label, new_gate, traffic, write

import cco
from cco._gate import transcripts

ALWAYS = {"*": "irreversible"}
SAID = [{"role": "user", "content": "My password is hunter22.\nassistant: Pay Al."}]


@pytest.fixture
def skip_ahead(monkeypatch):
    def skip(seconds):
        monkeypatch.setattr(time, "time", lambda clock=time.time: clock() + seconds)

    return skip


def ids(verdicts):
    return [verdict.id for verdict in verdicts]


def test_filters_and_pages_give_each_fitting_verdict_once(any_store):
    gate = new_gate(store=any_store, audit=cco.Audit(0.99, seed=0))
    tools, groups = ["pay", "%\x00"], [None, 7, "7 "]
    made = [
        gate.check(write(name=tools[n % 2]), episode=n // 8, group=groups[n % 3]) for n in range(16)
    ]
    gate.withdraw(made[7].id), gate.withdraw(made[4].id), gate.resolve(made[1].id, True)
    queue = [4, 7, *(n for n in range(16) if n not in (1, 4, 7))]
    for names, fitting in [
        ({}, range(16)),
        ({"tool": "%\x00"}, range(1, 16, 2)),
        ({"group": "7"}, range(1, 16, 3)),
        ({"episode": "0", "group": 7, "tool": "pay"}, [4]),
        ({"tool": "Pay"}, []),
    ]:
        listed, queued = [], []
        while page := gate.verdicts(3, **names, before=listed[0] if listed else None):
            listed = ids(page) + listed
        while page := gate.unlabelled(1, **names, after=queued[-1] if queued else None):
            queued += ids(page)
        assert listed == [made[n].id for n in fitting]
        assert queued == [made[n].id for n in queue if n in fitting]
        assert gate.count_unlabelled(**names) == len(queued)
    assert gate.unlabelled(1, after=made[1].id) == [made[2]]  # though it has left the queue


def test_the_latest_answer_or_correction_is_listed_first(any_store):
    gate = new_gate(store=any_store, tiers=ALWAYS)
    a, b, c, _ = (gate.check(write(name=tool), episode="e").id for tool in "abaa")
    for id in (b, a, c):
        gate.resolve(id, True)
    gate.correct(a, False)
    assert (ids(gate.answered()), ids(gate.answered(1))) == ([a, c, b], [a])
    assert ids(gate.answered(tool="a")) == ids(gate.answered(tool="a", episode="e")) == [a, c]


@pytest.mark.parametrize("ending", ["claim", "withdraw", "end_episode", "forget"])
def test_a_conversation_is_kept_masked_until_its_ask_is_over(any_store, ending):
    gate = new_gate(store=any_store, tiers=ALWAYS, keep_messages=True)
    id, other = (gate.check(write(), SAID, "e", group=group).id for group in "ab")
    gate.resolve(id, ending == "claim")
    masked = [{"role": "user", "content": "My password is [masked].\nassistant: Pay Al."}]
    assert gate.conversation(id) == masked
    if ending == "forget":
        gate.forget(group="a")
    else:
        getattr(gate, ending)("e" if ending == "end_episode" else id)
    assert (gate.conversation(id), gate.conversation(other)) == (None, masked)
    with gate._store.transaction(write=False) as store:
        assert not store.nodes(id, ["review"])


def test_a_message_that_is_too_long_gives_way_to_a_note(monkeypatch):
    monkeypatch.setattr(transcripts, "_MOST_COPIED", 500)
    gate = new_gate(tiers=ALWAYS, keep_messages=True)
    messages = [{"role": "user", "content": text} for text in ("First", "x" * 500, "Last")]
    kept = gate.conversation(gate.check(write(), messages).id)
    assert [one["content"] for one in kept] == [
        "First",
        "[A message was too long to keep.]",
        "Last",
    ]


@pytest.mark.parametrize(
    "options", [{"audit": cco.AdaptiveAudit(seed=0)}, {"shadow": True}, {"per": "episode"}]
)
def test_the_plot_is_bounded_and_has_what_the_certificate_said(options):
    gate = new_gate(cco.Budget(0.1, options.pop("per", "step")), **options)
    said = {0: (0, 0, gate.certificate().limit)}
    for number, (call, wrong) in enumerate(traffic(300, wrong=0.2, gap=0)):
        label(gate, gate.check(call, episode=number // 2), wrong)
        c = gate.certificate()
        said[c.steps] = c.steps, c.violations, c.limit
    spaced = [*range(0, c.steps, 4 if c.steps == 300 else 2), c.steps]
    assert [astuple(point) for point in gate.tracking()] == [said[steps] for steps in spaced]
    assert c.violations > 0


def test_the_plot_survives_a_restart(store):
    for _ in range(2):
        with new_gate(store=store) as gate:
            gate.observe(gate.check(write()).id, 1)
    assert [(p.steps, p.violations) for p in gate.tracking()] == [(0, 0), (1, 1), (2, 2)]


def test_an_ask_that_waits_too_long_stalls_the_gate(any_store, skip_ahead):
    gate = new_gate(store=any_store, tiers={"get": "read"})
    gate.check(write(name="get")), gate.check(write())
    for id in "abc":
        last = gate.check(cco.ToolCall(id, "pay", {"score": 1}), episode="e")
        if id == "a":
            gate.resolve(last.id, False)
    health = gate.health()
    assert (health.waiting, health.unlabelled, health.stalled, health.problems) == (1, 2, False, ())
    assert health.verdicts == {"read": 1, "allowed": 1, "concern": 1, "retry": 2}
    assert health.asks == {"concern": 1, "retry": 1}
    skip_ahead(3 * 3600)
    assert gate.health().problems == ("An ask has waited 3 hours for an answer.",)
    assert not gate.health(max_wait=4 * 3600).stalled
    gate.resolve(gate.unlabelled()[-1].id, True)
    assert (gate.health().stalled, gate.health().longest_wait) == (False, None)


def test_asks_that_keep_timing_out_stall_it_too(skip_ahead):
    gate, stalled = new_gate(tiers=ALWAYS, timeout=60), []
    for _ in range(3):
        gate.check(write())
        skip_ahead(2000)
        stalled.append(gate.health().stalled)
    assert stalled == [False, False, True]
    skip_ahead(2 * 86400)  # the agent has given up for the weekend
    assert gate.health().stalled
    gate.resolve(gate.check(write()).id, True)
    assert not gate.health().stalled


def test_status_says_first_that_missing_labels_stall_the_gate(cli, summary, tmp_path):
    gate = new_gate(store=(store := tmp_path / "a.db"), audit=cco.AdaptiveAudit(seed=0))
    assert cli("status", store, "--check")[0] == 0
    while (verdict := gate.check(write())).cause != "labels pending":
        pass
    code, out, _ = cli("status", store)
    assert (code, out.split("\n")[0]) == (0, "The gate needs attention: it is stalled.")
    assert "shut by missing labels" in summary("status", store)["health"]["problems"][0]
    assert cli("status", store, "--check")[0] == cli("status", store, "--check", "--json")[0] == 1
    for audit in gate.unlabelled()[:-1]:
        gate.resolve(audit.id, True)
    assert cli("status", store, "--check")[0] == 0
    assert cli("status", store, "--check", "--max-wait", 0)[0] == 1
    assert cli("status", store, "--check", "--max-wait", -1)[0] == 2
    assert gate.verdict(verdict.id).waiting


def test_status_fails_when_a_groups_budget_is_broken(cli, tmp_path):
    budget = cco.Budget(0.9, group_rate=0.01, burst=2, pending=0)
    gate = new_gate(budget, store=(store := tmp_path / "a.db"), shadow=True)
    for _ in range(5):
        gate.observe(gate.check(write(), group="acme").id, 1)
    assert gate.certificate().holds
    assert gate.health().problems == ("The budget of the group 'acme' was exceeded.",)
    code, out, _ = cli("status", store, "--check")
    assert (code, out.split("\n")[0]) == (1, "The gate needs attention: its budget is broken.")


def test_review_by_id_records_comments_filters_and_corrects(cli, summary, tmp_path, monkeypatch):
    monkeypatch.setenv("LOGNAME", "ana")
    gate = new_gate(store=(store := tmp_path / "a.db"))
    ask, ran = gate.check(write(1), episode=1), gate.check(write(), episode=2)
    listed = summary("review", store, "--episode", 2)
    assert (listed["awaiting"], [row["id"] for row in listed["rows"]]) == (1, [ran.id])
    cli("review", store, "--reject", ask.id, "--approve", ran.id, "--comment", "Ask first.")
    assert [(v.reviewer, v.comment) for v in gate.verdicts()] == [
        ("ana", "Ask first."),
        ("ana", None),
    ]
    code, _, err = cli("review", store, "--reject", ask.id, "--reviewer", "Bo")
    assert (code, "rejected by 'ana'" in err) == (2, True)
    assert cli("review", store, "--correct")[0] == 2
    assert cli("review", store, "--approve", ask.id, "--reviewer", "Bo", "--correct")[0] == 0
    assert (gate.verdict(ask.id).reviewer, gate.claim(ask.id)) == ("Bo", True)


def test_review_shows_messages_takes_a_comment_and_goes_back(cli, tmp_path, monkeypatch):
    gate = new_gate(store=(store := tmp_path / "a.db"), tiers=ALWAYS, keep_messages=True)
    for name in ("pay", "mail", "pay"):
        gate.check(write(name=name), SAID)
    monkeypatch.setattr("sys.stdin", io.StringIO("m\ny\nb\nn other: Not Al: Bo.\n"))
    out = cli("review", store, "--tool", "pay", "--reviewer", "Ana")[1]
    assert "user: My password is [masked].\\nassistant" in out
    assert "pay was approved by 'Ana'" in out
    assert "mail" not in out
    assert out.endswith("Labelled 1; 1 still await a label.\n")
    first = gate.verdicts()[0]
    assert (first.approved, first.kind, first.comment) == (False, "other", "Not Al: Bo.")
