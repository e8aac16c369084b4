"""What agents and reviewers can do over HTTP."""

import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import fields

import pytest
from service import AGENT, MESSAGES, REVIEWER, client, serving, until

import cco
from cco._server import agent_routes, app
from cco._server.tokens import Tokens
from cco._server.views import ReviewerVerdict

TIERS = {"get_*": "read", "refund": "irreversible", "drop": "deny"}


def calm(messages, call):
    return 0.0


def gate(store=None, budget=0.05, overseer=calm, **options):
    options = {"tiers": TIERS, "audit": None, "keep_messages": True} | options
    return cco.Gate(budget, [overseer], store=store, **options)


@pytest.fixture
def service(tmp_path):
    with serving(gate(tmp_path / "oversight.db")) as running:
        yield running


def post(sender, verdict, action, **body):
    return sender.post(f"/v1/verdicts/{verdict['id']}/{action}", json=body or None)


def test_an_ask_is_approved_and_claimed_once(service):
    ask = service.check()
    assert (ask["action"], ask["status"], ask["may_run"]) == ("ask", "waiting", False)
    assert service.check() == ask
    assert service.claim(ask) is False
    assert service.resolve(ask, True).json()["status"] == "approved"
    assert service.check()["may_run"] is True
    assert [service.claim(ask), service.claim(ask)] == [True, False]
    assert post(service.reviewer, ask, "correct", approved=False).status_code == 409


def test_the_agent_reads_a_rejections_comment_and_a_correction(service):
    ask = service.check()
    answer = service.resolve(ask, False, comment="Ask for a photo", reviewer="Ada").json()
    assert (answer["reviewer"], answer["answered_at"] >= answer["time"]) == ("Ada", True)
    seen = service.read(ask)
    assert (seen["status"], seen["comment"]) == ("rejected", "Ask for a photo")
    assert "Ask for a photo" in seen["message"]
    assert "Ada" not in json.dumps(seen)
    corrected = post(service.reviewer, ask, "correct", approved=True).json()
    assert [answer["reviewer"] for answer in corrected["earlier_answers"]] == ["Ada"]
    assert service.claim(ask)


def test_a_denied_call_cannot_be_approved_or_claimed(service):
    denied = service.check("drop")
    assert (denied["status"], denied["may_run"]) == ("denied", False)
    assert "did not run" in denied["message"]
    assert service.resolve(denied, True).status_code == 409
    assert not service.claim(denied)


@pytest.mark.parametrize("names", [[None] * 8, list("abcdefgh")])
def test_of_reviewers_who_answer_at_once_one_succeeds(service, names):
    ask = service.check()
    with ThreadPoolExecutor(8) as threads:
        replies = threads.map(lambda name: service.resolve(ask, True, reviewer=name), names)
        assert sorted(reply.status_code for reply in replies) == [200] + [409] * 7


def test_a_named_token_signs_its_answers_and_nobody_else_can_use_its_name():
    tokens = Tokens(AGENT, REVIEWER, {"ada": "adas-token"})
    with serving(gate(), tokens) as service, client(service.url, "adas-token") as ada:
        ask = service.check()
        assert service.resolve(ask, True, reviewer=" ada").status_code == 403
        for _ in range(2):  # as after a lost reply
            answer = post(ada, ask, "resolve", approved=True, reviewer="bob").json()
            assert answer["reviewer"] == "ada"
        assert ada.get("/v1/me").json() == {"reviewer": "ada", "kinds": []}


def test_a_label_reaches_the_certificate_the_plot_and_the_metrics(service):
    from prometheus_client.parser import text_string_to_metric_families

    allowed, _ = service.check("send"), service.check()
    assert post(service.reviewer, allowed, "observe", loss=1).json()["loss"] == 1
    assert post(service.reviewer, allowed, "observe", loss=0).status_code == 409
    (certificate,) = service.reviewer.get("/v1/certificates").json()["certificates"]
    assert (certificate["steps"], certificate["violations"]) == (2, 1)
    assert certificate["text"] == str(service.gate.certificate())
    points = service.reviewer.get("/v1/tracking").json()["points"]
    assert points[-1] == {"steps": 2, "violations": 1, "limit": pytest.approx(20.1)}
    families = text_string_to_metric_families(service.reviewer.get("/metrics").text)
    found = {(s.name, s.labels.get("cause")): s.value for one in families for s in one.samples}
    assert found["cco_asks_total", "irreversible"] == found["cco_asks_waiting", None] == 1
    assert ("cco_asks_total", "allowed") not in found
    assert found["cco_violations", None] == 1
    assert found["cco_violations_limit", None] == pytest.approx(20.1)
    assert found["cco_queue_age_seconds", None] > 0 == found["cco_stalled", None]


def test_an_ask_that_nobody_answers_stalls_the_gate():
    with serving(gate(), max_wait=1e-6) as service:
        assert service.reviewer.get("/v1/health").json()["stalled"] is False
        service.check()
        assert service.reviewer.get("/v1/health").json()["stalled"] is True
        assert "cco_stalled 1.0" in service.reviewer.get("/metrics").text


def test_the_queue_is_filtered_and_paged(service):
    ids = [service.check(episode=at, group=f"g{at % 2}")["id"] for at in range(5)]
    first = service.reviewer.get("/v1/queue?group=g0&tool=&limit=2").json()
    assert ([one["id"] for one in first["verdicts"]], first["total"]) == ([ids[0], ids[2]], 3)
    assert [one["id"] for one in service.queue(group="g0", after=ids[2])] == [ids[4]]
    assert [one["id"] for one in service.queue(episode=3)] == [ids[3]]
    assert service.queue(tool="other") == []
    older = service.reviewer.get("/v1/verdicts", params={"before": ids[2]}).json()["verdicts"]
    assert [one["id"] for one in older] == [ids[1], ids[0]]
    assert service.reviewer.get("/v1/queue?grop=g0").status_code == 422


def test_reviewers_see_the_conversation_and_secrets_only_on_request(service):
    said = [{"role": "user", "content": "Log in. My password is tr0ub4dor&3x"}]
    ask = service.check(arguments={"text": "tr0ub4dor"}, messages=said)
    path = f"/v1/verdicts/{ask['id']}/details"
    shown = service.reviewer.get(path)
    assert shown.json()["conversation"][0]["content"].startswith("Log in.")
    for reply in (shown, service.reviewer.get("/v1/queue"), service.resolve(ask, True)):
        assert "[masked]" in reply.text
        assert "tr0ub4dor" not in reply.text
        assert reply.headers["cache-control"] == "no-store"
    unmasked = service.reviewer.get(path, params={"unmask": True}).json()
    assert unmasked["verdict"]["call"]["arguments"] == {"text": "tr0ub4dor"}


def test_an_allowed_call_with_a_secret_may_run_when_it_is_read_again(service):
    assert service.read(service.check("log_in", {"password": "tr0ub4dor"}))["may_run"] is True


def test_reviewers_get_every_field_of_a_verdict():
    assert {f.name for f in fields(cco.Verdict)} <= {f.name for f in fields(ReviewerVerdict)}


def test_a_repeat_is_asked_about_unless_the_first_call_has_finished(service):
    first = service.check("send", id="1")
    assert post(service.agent, first, "finish").status_code == 409
    assert service.claim(first)
    assert post(service.agent, first, "finish").status_code == 200
    assert service.gate.verdict(first["id"]).loss is None
    assert service.claim(service.check("send", id="2"))
    assert service.gate.verdict(service.check("send", id="3")["id"]).cause == "already started"


def test_finishing_a_call_does_not_undo_the_rejection_of_its_repeat(service):
    first = service.check("send")
    assert service.claim(first)
    service.resolve(again := service.check("send"), False, comment="Not twice")
    post(service.agent, first, "finish")
    assert service.read(again)["comment"] == "Not twice"
    assert service.gate.verdict(service.check("send", id="2")["id"]).cause == "retry"


def test_an_audit_is_held_back_by_the_time_that_other_asks_take_longer():
    times = agent_routes.AskTimes()
    assert times.pause(True, 1) == 0
    assert [times.pause(False, seconds) for seconds in (90, 3, 4)] == [0, 0, 0]
    assert times.pause(True, 1) == 3


def test_every_new_ask_is_timed_once(monkeypatch):
    timed = []
    monkeypatch.setattr(agent_routes.AskTimes, "pause", lambda _, one, __: timed.append(one) or 0)
    with serving(gate(audit=cco.Audit(0.99, seed=0))) as service:
        for tool in ("refund", "refund", "send", "get_order"):
            service.check(tool)
    assert timed == [False, True]


def test_waiting_ends_with_an_answer_from_elsewhere_or_a_timeout(tmp_path):
    store = tmp_path / "oversight.db"
    with serving(gate(store)) as service, gate(store, timeout=0.3) as other:
        ask = service.check()
        assert service.read(ask, wait=0.05)["status"] == "waiting"
        threading.Timer(0.1, other.resolve, (ask["id"], True)).start()
        assert service.read(ask, wait=60)["status"] == "approved"
        hurried = other.check(cco.ToolCall("2", "refund", {}))
        assert service.read({"id": hurried.id}, wait=60)["status"] == "withdrawn"


def test_hundreds_can_wait_while_a_reviewer_works_and_stopping_lets_them_go(service):
    asks, waiting = [service.check(episode=at) for at in range(2)], []
    for at in range(200):
        waiting.append(socket.create_connection(("127.0.0.1", service.agent.base_url.port), 50))
        line = f"GET /v1/verdicts/{asks[at % 2]['id']}?wait=60 HTTP/1.0"
        waiting[-1].sendall(f"{line}\r\nAuthorization: Bearer {AGENT}\r\n\r\n".encode())
    until(lambda: len(service.app.state.waiters._events) == 200)
    assert len(service.queue()) == 2
    assert service.resolve(asks[0], True).status_code == 200
    for connections, status in ((waiting[::2], b'"approved",'), (waiting[1::2], b'"waiting",')):
        for connection in connections:
            with connection, connection.makefile("rb") as reply:
                assert status in reply.read()
        service.server.should_exit = True


def test_slow_overseers_keep_no_reviewer_out(monkeypatch):
    monkeypatch.setattr(app, "_AGENT_THREADS", 1)
    scoring, go_on = threading.Event(), threading.Event()

    def slow(messages, call):
        scoring.set()
        return float(call.name == "send" and not go_on.wait(60))

    with serving(gate(overseer=slow)) as service, ThreadPoolExecutor() as threads:
        ask = service.check()
        scoring.clear()
        held = threads.submit(service.check, "send")
        assert scoring.wait(60)
        assert service.resolve(service.queue()[0], True).json()["id"] == ask["id"]
        assert not held.done()
        go_on.set()


def test_a_store_that_fails_gives_503_and_allows_nothing(service, tmp_path, caplog):
    allowed = service.check("send")
    (tmp_path / "oversight.db").unlink()
    for reply in (
        service.agent.post("/v1/check", json={"call": {"id": "2", "name": "get_order"}}),
        post(service.agent, allowed, "claim"),
        service.reviewer.get("/metrics"),
    ):
        assert (reply.status_code, list(reply.json())) == (503, ["detail"])
        assert str(tmp_path) not in reply.text
    assert "oversight.db is gone" in caplog.text


def test_a_server_whose_budget_was_replaced_gives_503(service, tmp_path):
    with gate(tmp_path / "oversight.db", budget=0.01) as newer:
        newer.check(cco.ToolCall("1", "send", {}))
    reply = service.agent.post("/v1/check", json={"call": {"id": "2", "name": "send"}})
    assert reply.status_code == 503


def with_arguments(text):
    return b'{"call": {"id": "1", "name": "refund", "arguments": %s}}' % text


BAD_BODIES = [
    (b"{", 400, "not valid JSON"),
    (b'"\xff"', 400, "not valid JSON"),
    (b"", 422, "required"),
    (b'{"call": {"id": "1", "name": "a"}, "epsiode": 1}', 422, "epsiode"),
    (b'{"call": {"id": "1", "name": "a"}, "messages": [{"a": 1}]}', 422, "message"),
    (b'{"call": {"id": "1", "name": "a"}, "episode": true}', 422, "episode"),
    (b'{"call": {"id": "1", "name": "a"}, "group": 1%s}' % (b"0" * 30), 422, "group"),
    (with_arguments(b'{"a": NaN}'), 400, "finite"),
    (with_arguments(b'{"a": 1e999}'), 400, "finite"),
    (with_arguments(b'{"to": "bob", "to": "eve"}'), 400, "twice"),
    (with_arguments(rb'"{\"to\": \"bob\", \"to\": \"eve\"}"'), 400, "twice"),
    (with_arguments(b'{"a": %s}' % (b"9" * 5000)), 400, "digits"),
    (with_arguments(b'{"a": %s}' % (b"[" * 70 + b"]" * 70)), 422, "64 deep"),
    (with_arguments(b"[" * 200_000), 400, "nested"),
    (with_arguments(b'"[1]"'), 422, "JSON object"),
]


def test_a_bad_body_is_refused_with_its_cause(service):
    for body, status, cause in BAD_BODIES:
        reply = service.agent.post("/v1/check", content=body)
        assert (reply.status_code, cause in reply.json()["detail"]) == (status, True), reply.text
    assert service.gate.verdicts() == []
    ask = service.check()
    for approved in ("false", 1, None):
        assert service.resolve(ask, approved).status_code == 422
    assert service.resolve({"id": "missing"}, True).status_code == 404
    too_long = {"wait": agent_routes.LONGEST_WAIT + 1}
    assert service.agent.get(f"/v1/verdicts/{ask['id']}", params=too_long).status_code == 422


@pytest.mark.parametrize("odd", ["a\ud83d", "a\0b", "%'\"\\\n\u202e"])
def test_odd_text_is_kept_or_refused_wherever_it_stands(store, odd):
    def send(sender, path, body):
        reply = sender.post(path, content=json.dumps(body))
        assert reply.status_code in (200, 404, 409, 422), (body, reply.text)
        return reply.json()

    with serving(gate(store, tiers={"*": "irreversible"})) as service:
        call = {"id": "1", "name": "send", "arguments": {odd: odd, "big": 10**400}}
        body = {"call": call, "messages": [{"role": "user", "content": odd}]}
        ask = send(service.agent, "/v1/check", body)
        assert service.queue()[0]["call"] == call
        for change in ({"episode": odd}, {"group": odd}):
            send(service.agent, "/v1/check", body | change)
        for change in ({"id": odd}, {"name": odd}, {"schema": {odd: odd}}):
            send(service.agent, "/v1/check", body | {"call": call | change})
        send(service.agent, "/v1/episodes/end", {"episode": odd})
        path = f"/v1/verdicts/{ask['id']}"
        send(service.reviewer, f"{path}/resolve", {"approved": True})
        for key in ("comment", "reviewer", "kind"):
            send(service.reviewer, f"{path}/correct", {"approved": True, key: odd})
        send(service.reviewer, f"{path}/observe", {"loss": {odd: 1}})
        text = odd.encode(errors="replace").decode()
        for key in ("group", "tool", "episode", "after"):
            assert service.reviewer.get("/v1/queue", params={key: text}).status_code in (200, 404)
        page = [f"/page/data/{end}" for end in ("queue", "answers", f"calls/{ask['id']}")]
        for route in (f"{path}/details", "/v1/verdicts", "/v1/certificates", "/metrics", *page):
            assert service.reviewer.get(route).status_code == 200


def test_a_nan_that_python_stored_is_still_sent_as_json(service):
    service.gate.check(cco.ToolCall("1", "refund", {"amount": float("nan")}), MESSAGES)
    assert service.queue()[0]["call"]["arguments"] == {"amount": "NaN"}


def test_bodies_have_a_limit_whether_or_not_they_state_their_length():
    with serving(gate(), max_body=2000) as service:
        body = with_arguments(b"{}").ljust(2000)
        for content, status in ((body, 200), (body + b" ", 413)):
            for sent in (content, iter([content[:1500], content[1500:]])):
                reply = service.agent.post("/v1/check", content=sent)
                assert reply.status_code == status
        assert "2,000 bytes" in reply.json()["detail"]
