"""Each token opens its own routes alone, and an agent cannot tell or dodge an audit."""

import re
import socket

import pytest
from service import AGENT, REVIEWER, client, serving, until

import cco
from cco._server.page import routes as page_routes
from cco._server.tokens import Tokens

METRICS = "metrics-token"
FOR_AGENTS = {"POST /v1/check", "POST /v1/verdicts/{id}/claim", "POST /v1/verdicts/{id}/finish"}
FOR_BOTH = {"GET /v1/verdicts/{id}", "POST /v1/episodes/end", "GET /openapi.json"}
FOR_METRICS = {"/metrics", "/v1/health", "/v1/certificates", "/v1/tracking", "/openapi.json"}


def worried(messages, call):
    return 50.0 * (call.name == "wire")


def audited_gate(budget=0.05, kind="ask", **options):
    return cco.Gate(budget, [worried], audit=cco.Audit(1, kind), **options)


@pytest.fixture(scope="module")
def service():
    with serving(audited_gate(), Tokens(AGENT, REVIEWER, metrics=METRICS)) as running:
        yield running


def routes(app):
    """All of them, but for the page's static files."""
    from fastapi.routing import iter_route_contexts

    static = {route.path for route in page_routes.router.routes}
    assert not any(path.startswith("/v1") for path in static)
    found = [route for route in iter_route_contexts(app.routes) if route.path not in static]
    assert len(found) >= 18
    return [(method, route.path) for route in found for method in route.methods]


def statuses(service, id="0", **request):
    with client(service.url) as anyone:
        return {
            f"{method} {path}": anyone.request(
                method, re.sub(r"\{.*?\}", id, path), **request
            ).status_code
            for method, path in routes(service.app)
        }


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


@pytest.mark.parametrize(
    "credentials",
    [
        {},
        {"headers": {"Authorization": "Bearer"}},
        {"headers": bearer("wrong-token")},
        {"headers": bearer(REVIEWER[:-1])},
        {"headers": {"Authorization": b"Bearer \xe9\xff"}},
        {"headers": {"Authorization": f"Basic {REVIEWER}"}},
        {"headers": {"Cookie": f"token={REVIEWER}"}, "params": {"access_token": REVIEWER}},
    ],
)
def test_every_route_refuses_a_missing_or_wrong_token(service, credentials):
    assert set(statuses(service, content=b"{", **credentials).values()) == {401}


def test_each_token_opens_only_its_own_routes(service):
    def opened(token):
        found = statuses(service, headers=bearer(token))
        assert 401 not in found.values()
        return {route for route, status in found.items() if status != 403}

    assert opened(AGENT) == FOR_AGENTS | FOR_BOTH
    assert opened(METRICS) == {f"GET {path}" for path in FOR_METRICS}
    assert opened(REVIEWER) == {" ".join(route) for route in routes(service.app)} - FOR_AGENTS


def test_an_agents_answer_changes_nothing(service):
    ask = service.check(episode="own answer")
    statuses(service, ask["id"], headers=bearer(AGENT), json={"approved": True})
    statuses(service, ask["id"], headers=bearer(AGENT), json={"loss": 0})
    assert service.read(ask) == ask
    assert ask["id"] in [one["id"] for one in service.queue()]


@pytest.mark.parametrize(("token", "status"), [("wrong-token", b"401"), (AGENT, b"403")])
def test_the_token_is_checked_before_the_body_is_read(service, token, status):
    head = f"Host: x\r\nAuthorization: Bearer {token}\r\nContent-Length: 100"
    with socket.create_connection(("127.0.0.1", service.agent.base_url.port), 60) as connection:
        connection.sendall(f"POST /v1/verdicts/0/resolve HTTP/1.1\r\n{head}\r\n\r\n".encode())
        assert connection.recv(100).split()[1] == status


def test_no_other_site_is_let_in_and_no_page_loads_from_elsewhere(service):
    site = {"Origin": "https://example.org", "Access-Control-Request-Method": "POST"}
    for reply in (
        service.reviewer.options("/v1/verdicts/0/resolve", headers=site),
        service.reviewer.get("/v1/queue", headers=site),
    ):
        assert not [name for name in reply.headers if re.match("access-control|set-cookie", name)]
    assert {service.reviewer.get(path).status_code for path in ("/docs", "/redoc")} == {404}


def all_that_the_agent_sees(service, verdict):
    path, agent = f"/v1/verdicts/{verdict['id']}", service.agent
    replies = [agent.get(path), *(agent.post(f"{path}/{end}") for end in ("claim", "finish"))]
    replies.append(agent.get(path))
    return [
        (reply.status_code, sorted(reply.headers), reply.text.replace(verdict["id"], "ID"))
        for reply in replies
    ]


@pytest.mark.parametrize(
    "events", [[], [True], [False], ["withdraw"], ["withdraw", True], ["withdraw", False]]
)
def test_an_audit_looks_like_any_other_ask(events):
    seen = {}
    for tiers in ({}, {"refund": "irreversible"}):
        with serving(audited_gate(tiers=tiers)) as service:
            ask = service.check()
            for event in events:  # after a withdrawal, only an audit is still in the queue
                if event == "withdraw":
                    service.gate.withdraw(ask["id"])
                elif service.queue():
                    service.resolve(ask, event, comment="Noted").raise_for_status()
            cause = service.gate.verdict(ask["id"]).cause
            seen[cause] = ask, all_that_the_agent_sees(service, ask)
    assert seen["audit"] == seen["irreversible"]


def test_a_call_that_is_audited_afterwards_looks_like_any_other():
    seen = {}
    for audit in (cco.Audit(1, "after"), cco.Audit(0.0001, "after", seed=0)):
        with serving(cco.Gate(0.05, [worried], audit=audit)) as service:
            allowed = service.check()
            audited = service.gate.verdict(allowed["id"]).audited
            seen[audited] = allowed, all_that_the_agent_sees(service, allowed)
    assert seen[True] == seen[False]


@pytest.mark.parametrize("budget", [0.05, cco.Budget(0.05, per="episode")])
def test_ending_an_episode_sheds_neither_an_audit_nor_a_rejection(budget):
    with serving(audited_gate(budget)) as service:
        audit, rejected = service.check("send"), service.check("refund")
        service.resolve(rejected, False)
        assert service.agent.post("/v1/episodes/end", json={"episode": "chat"}).status_code == 200
        assert [one["id"] for one in service.queue()] == [audit["id"]]
        assert not service.claim(audit)
        assert not service.claim(rejected)
        for name in ("send", "refund"):
            assert service.gate.verdict(service.check(name)["id"]).cause == "retry"


def test_an_audit_that_the_agent_lets_time_out_still_holds_its_reserve():
    with serving(audited_gate(timeout=0.01)) as service:
        audit = service.check()
        until(lambda: service.read(audit)["status"] == "withdrawn")
        assert service.gate.certificate().pending == 1
        assert [one["id"] for one in service.queue()] == [audit["id"]]
