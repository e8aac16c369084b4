"""Each ask is announced, signed, and again until the receiver takes it."""

import json
import threading
import time
from types import SimpleNamespace

import pytest
from folders import ROOT
from manual import blocks
from service import stub, until

import cco
from cco._gate import outbox
from cco._server import webhook
from cco._server.webhook import Webhook

SECRET = "webhook-secret"


@pytest.fixture
def quick(monkeypatch):
    monkeypatch.setattr(webhook, "_PAUSE", 0.01)
    monkeypatch.setattr(outbox, "FIRST_PAUSE", 0.01)


def gate(store=None):
    return cco.Gate(0.05, [], store=store, tiers={"*": "irreversible", "get": "read"})


def ask(gate, **arguments):
    return gate.check(cco.ToolCall("1", "refund", arguments)).id


class Receiver(list):
    """It gives these replies first, and then takes everything."""

    def __init__(self, *replies):
        self.replies = list(replies)

    def __call__(self, request):
        self.append(request)
        return self.replies.pop(0) if self.replies else (204, b"")

    def ids(self):
        return [json.loads(request.body)["verdict"]["id"] for request in self]


def test_it_is_signed_masked_retried_and_never_redirected(quick, caplog):
    receiver = Receiver((500, b""), None, (307, b"", ("Location", "/elsewhere")))
    with stub(receiver) as url, Webhook(f"{url}/hunter2").announcing(asking := gate(), SECRET):
        asking.check(cco.ToolCall("0", "get", {}))
        id = ask(asking, password="tr0ub4dor")
        until(lambda: len(receiver) == 4)
    assert (receiver.ids(), {request.path for request in receiver}) == ([id] * 4, {"/hunter2"})
    time.sleep(0.1)
    assert outbox.take(asking, 10) == []
    last = receiver[-1]
    manual = {}
    exec(blocks(ROOT / "docs/reference/http.md", "python")[0], manual)
    assert manual["is_genuine"](last.headers, last.body, SECRET)
    assert not manual["is_genuine"](last.headers, last.body + b" ", SECRET)
    assert json.loads(last.body)["verdict"]["call"]["arguments"] == {"password": "[masked]"}
    assert ("status 500" in caplog.text, "hunter2" in caplog.text) == (True, False)


def test_a_receiver_that_hangs_holds_up_no_check(quick):
    arrived, go_on = threading.Event(), threading.Event()

    def hanging(request):
        arrived.set()
        return go_on.wait(60) and (204, b"")

    with stub(hanging) as url, Webhook(url).announcing(asking := gate(), SECRET):
        ask(asking, at=1)
        assert arrived.wait(60)
        assert ask(asking, at=2)
        go_on.set()


def test_pauses_double_and_end_with_the_answer(any_store, monkeypatch):
    clock = SimpleNamespace(time=lambda: now)
    monkeypatch.setattr(outbox, "time", clock)
    with gate(any_store) as asking:
        asking.resolve(ask(asking, at=0), True)
        id, tries = ask(asking, at=1), []
        outbox.begin(asking)
        for now in (0, 1, 2, 5, 6, 13, 14, 30, 62, 126, 254, 510, 809, 810):
            tries += [now for verdict in outbox.take(asking, 10) if verdict.id == id]
        assert tries == [0, 2, 6, 14, 30, 62, 126, 254, 510, 810]
        asking.resolve(id, True)
        now = 10_000
        assert outbox.take(asking, 10) == []


def test_servers_on_one_store_share_the_asks(store, monkeypatch):
    monkeypatch.setattr(outbox, "FIRST_PAUSE", 300)
    with gate(store) as one, gate(store) as other:
        outbox.begin(one)
        ids = [ask(one, at=at) for at in range(5)]
        one.resolve(ids[0], True)  # before its turn came
        taken = [*outbox.take(one, 2), *outbox.take(other, 2), *outbox.take(one, 9)]
        assert [verdict.id for verdict in taken] == ids


def test_after_a_restart_only_what_did_not_arrive_is_sent(quick, tmp_path):
    with gate(tmp_path / "gate.db") as first:
        outbox.begin(first)
        arrived, in_flight, unseen = (ask(first, at=at) for at in range(3))
        outbox.take(first, 2)
        outbox.delivered(first, [arrived])
        over = first.resolve(ask(first, at=3), True).id
    with (
        stub(receiver := Receiver()) as url,
        gate(tmp_path / "gate.db") as second,
        Webhook(url).announcing(second, SECRET),
    ):
        until(lambda: {in_flight, unseen} <= set(receiver.ids()))
    assert not {arrived, over} & set(receiver.ids())


def test_a_webhook_that_could_never_send_fails_at_the_start(monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", "missing.pem")
    with pytest.raises(FileNotFoundError):
        Webhook("https://127.0.0.1/asks")
