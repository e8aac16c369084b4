"""`cco serve`: its settings, its tokens, and real processes that are killed or share a store."""

import json
import os
import random
import socket
import stat
import sys
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path

import pytest
from service import AGENT, REVIEWER, TOKENS, Service, client, httpx, serving, stub, until

import cco
from cco._server.stores import describe_tiers
from cco._server.tokens import Caller, load_secrets
from cco.experiments._cli.serve import GateOptions, open_gate

SETTINGS = """
store = "gate.db"
timeout = 600
overseers = ["tool-calls", "my_overseers:odd"]
budget = [{ rate = "2%", group_rate = 0.05 }, { rate = 0.005, kind = "privacy" }]
audit = { share = "10%", kind = "after" }

[tiers]
"get_*" = "read"
"send" = "read"
"""


@pytest.fixture(autouse=True)
def no_tokens_or_store(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith("CCO_")]:
        monkeypatch.delenv(name)


def made_with(**options):
    return open_gate(GateOptions(**options).settings(), make=lambda *given, **more: (*given, more))


def test_a_file_and_flags_make_the_gate(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "my_overseers.py").write_text("def odd(messages, call):\n    return 0\n")
    (file := tmp_path / "cco.toml").write_text(SETTINGS, encoding="utf-8-sig")
    budgets, overseers, rest = made_with(config=file, timeout=5, deny=["send"])
    assert budgets == [cco.Budget(0.02, group_rate=0.05), cco.Budget(0.005, kind="privacy")]
    assert len(overseers) == len(cco.overseers.tool_call_panel()) + 1
    assert (rest["audit"], rest["timeout"]) == (cco.Audit(0.1, "after"), 5)
    assert rest["tiers"] == {"get_*": "read", "send": "deny"}
    assert rest["store"] == str(tmp_path / "gate.db")


def test_the_users_shell_effects_reach_the_overseers(tmp_path):
    (tmp_path / "ours.toml").write_text('[commands]\ndatabases = ["acme reap"]')
    call, concerns = cco.ToolCall("1", "bash", {"command": "acme reap"}), []
    for text in ("floor = true", "effects = 'ours.toml'", "effects.commands.files = ['acme reap']"):
        (file := tmp_path / "cco.toml").write_text(text)
        _, overseers, _ = made_with(config=file)
        (destruction,) = [one for one in overseers if one.name == "shell destruction"]
        concerns.append(destruction([], [call])[0])
    assert concerns[0] < min(concerns[1:])


def test_the_defaults_are_a_gates_and_its_audits_cannot_be_foreseen(tmp_path):
    budgets, _, rest = made_with()
    assert (budgets, rest["audit"].seed, rest["store"]) == ([cco.Budget()], None, "oversight.db")
    store = str(tmp_path / "gate.db")
    with open_gate(GateOptions(store=store).settings()) as served:
        served.check(cco.ToolCall("1", "send", {}))
    with cco.Gate(store=store) as plain:
        assert (plain.certificate().period, plain.certificate().steps) == (1, 1)


def test_a_server_that_is_given_no_budget_or_audit_keeps_the_stores():
    with cco.Gate(cco.Budget(0.01, burst=7), audit=cco.Audit(0.5), store="gate.db") as theirs:
        theirs.check(cco.ToolCall("1", "send", {}))
        with open_gate(GateOptions(store="gate.db").settings()) as served:
            served.check(cco.ToolCall("2", "send", {}))
        theirs.check(cco.ToolCall("3", "send", {}))
        assert (theirs.certificate().period, theirs.certificate().steps) == (1, 3)
    with open_gate(GateOptions(store="gate.db", budget="5%").settings()) as served:
        assert served.certificate().period == 2


def served_tiers(**options):
    """What a start says, and the tiers that it gives to a read, a closure and a drop."""
    settings = GateOptions(store="gate.db", **options).settings()
    said = " ".join(describe_tiers(settings))
    with open_gate(settings) as served:
        calls = (cco.ToolCall("1", name) for name in ("get_order", "close", "drop_table"))
        return said, [served.tier(call) for call in calls]


def test_a_server_that_is_given_no_tier_keeps_the_stores_vetoes():
    tiers = {"get_*": "read", "close": "irreversible", "drop_*": "deny"}
    cco.Gate(store="gate.db", tiers=tiers).close()
    cco.Gate(store="gate.db").close()  # a reviewer's script
    cco.Gate(store="gate.db", shadow=True, tiers={"close": "read"}).close()
    for _ in range(2):
        assert served_tiers() == (
            "Tiers, taken from the store: 'close' is irreversible, 'drop_*' is deny.",
            ["write", "irreversible", "deny"],
        )


def test_tiers_that_are_given_replace_the_stores():
    cco.Gate(store="gate.db", tiers={"drop_*": "deny"}).close()
    said, tiers = served_tiers(deny=["close"])
    assert "do not apply here: 'drop_*' is deny." in said
    assert tiers == served_tiers()[1] == ["write", "deny", "write"]
    (file := Path("cco.toml")).write_text("[tiers]")
    assert served_tiers(config=file)[1] == ["write"] * 3
    assert served_tiers()[0].startswith("Tiers: none.")


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ({"drop_*": lambda call: None}, ["write", "irreversible", "deny"]),
        ({lambda call: False: "irreversible"}, ["deny"] * 3),
    ],
)
def test_calls_whose_tier_came_from_a_function_are_denied_but_can_be_reviewed(rule, expected):
    with cco.Gate(store="gate.db", tiers={"close": "irreversible", **rule}) as theirs:
        ask = theirs.check(cco.ToolCall("1", "close"))
        for _ in range(2):
            said, tiers = served_tiers()
            assert ("Python function" in said, tiers) == (True, expected)
        with serving(open_gate(GateOptions(store="gate.db").settings())) as service:
            refusal = service.check("drop_table")
            assert (refusal["action"], "Python function" in refusal["message"]) == ("deny", True)
            service.resolve({"id": ask.id}, True).raise_for_status()
        assert theirs.claim(ask.id)


def test_a_file_that_names_no_store_has_one_beside_it(tmp_path):
    (file := tmp_path / "cco.toml").write_text("budget = 0.02")
    settings = GateOptions(config=file).settings()
    assert settings.store == str(tmp_path / "oversight.db")
    assert "store" in settings.model_fields_set  # so `cco mcp` takes it too


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("budgte = 0.02", "no setting 'budgte'"),
        ("[budget]\nrate = 0.02\nbrust = 1", "no setting 'budget.0.brust'"),
        ("[audit]\nseed = 1", "no setting 'audit.seed'"),
        ("budget = 5", "between 0 and 1"),
        ("budget = []", "budget"),
        ("shadow = 'false'", "shadow: input should be a valid boolean"),
        ("audit = 'often'", "adaptive"),
        ("host = ''", "host"),
        ("[tiers]\nsend = 'never'", "'never'"),
        ("webhook = 'ftp://hunter2'", "http://"),
        ("webhook = ''", "http://"),
        ("store = 'missing/gate.db'", "folder does not exist"),
        ("effects = 'missing.toml'", "missing.toml"),
        ("# nothing", "no settings"),
        ("budget = ", "not valid TOML"),
        ("a = " + "[" * 5000, "nested"),
    ],
    ids=lambda text: text[:30],
)
def test_a_bad_setting_gets_one_line_and_begins_no_store(cli, text, cause):
    Path("cco.toml").write_text(text)
    status, _, error = cli("serve", "--config", "cco.toml", "--port", 0)
    assert (status, error.count("\n"), cause in error) == (2, 1, True), error
    assert "hunter2" not in error
    assert not Path("oversight.db").exists()


def test_a_start_that_fails_makes_no_tokens_unseen(cli):
    assert cli("serve", "--port", 0, "--budget", "much")[0] == 2
    assert not list(Path().iterdir())


def test_a_port_in_use_and_a_missing_extra_are_named(cli, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        status, _, error = cli("serve", "--port", taken.getsockname()[1])
    assert (status, "cannot listen" in error, list(Path().iterdir())) == (2, True, [])
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    assert "extra [serve]" in (error := cli("serve")[2])
    assert 'pip install ".[serve]"' in error


@pytest.mark.parametrize(
    ("variables", "is_exposed", "cause"),
    [
        ({"CCO_AGENT_TOKEN": REVIEWER}, False, "must differ"),
        ({"CCO_REVIEWER_TOKENS": f"ada={AGENT}"}, False, "must differ"),
        ({"CCO_WEBHOOK_SECRET": AGENT}, False, "must differ"),
        ({"CCO_AGENT_TOKEN": ""}, False, "too easy"),
        ({"CCO_REVIEWER_TOKEN": "Password"}, False, "too easy"),
        ({"CCO_REVIEWER_TOKEN": "two long words"}, False, "without spaces"),
        ({"CCO_REVIEWER_TOKENS": "c2VjcmV0LXRva2Vu=="}, False, "NAME=TOKEN"),
        ({}, True, "other machines"),
    ],
)
def test_weak_and_equal_tokens_are_refused(tmp_path, monkeypatch, variables, is_exposed, cause):
    for name, value in (TOKENS | variables).items():
        monkeypatch.setenv(name, value)
    with pytest.raises(ValueError, match=cause) as refusal:
        load_secrets(tmp_path / "tokens", has_webhook=False, is_exposed=is_exposed)
    assert not [one for one in (TOKENS | variables).values() if one and one in str(refusal.value)]


def test_named_reviewers_get_no_shared_token_unasked(tmp_path, monkeypatch):
    monkeypatch.setenv("CCO_REVIEWER_TOKENS", "ada=adas-token==, Bo Li=bos-token")
    file = tmp_path / "tokens"
    tokens = load_secrets(file, has_webhook=False, is_exposed=False).tokens
    assert tokens.caller("adas-token==") == Caller("reviewer", "ada")
    assert tokens.caller("bos-token") == Caller("reviewer", "Bo Li")
    assert tokens.caller(json.loads(file.read_text())["CCO_REVIEWER_TOKEN"]) is None
    file.chmod(0o644)
    with pytest.raises(ValueError, match="others can read"):
        load_secrets(file, has_webhook=False, is_exposed=False)


@pytest.mark.slow
def test_with_no_options_it_makes_tokens_that_outlast_it_and_are_shown_once(tmp_path):
    (tmp_path / ".cco").mkdir()
    (tmp_path / ".cco" / "mcp.db").touch()
    with Service(tmp_path, env={"HOME": str(tmp_path)}) as service:
        made = dict(line.strip().split("=") for line in service.output.splitlines()[1:3])
        assert "Its budget is 5%." in service.output
        assert "--store ~/.cco/mcp.db" in service.output
        assert (list(made), service.url.startswith("http://127.0.0.1:")) == (list(TOKENS), True)
        for name in ("oversight.db", "oversight.db.tokens.json"):
            assert stat.S_IMODE((tmp_path / name).stat().st_mode) == 0o600
        service.kill()
        service.start()
        service.agent.headers["Authorization"] = f"Bearer {made['CCO_AGENT_TOKEN']}"
        assert service.check()["id"]
        service.process.terminate()
        output = service.output + service.process.communicate()[0]
        assert (service.process.returncode, "Traceback" in output) == (0, False)
        assert not (tmp_path / "oversight.db-wal").exists()  # so the one file is a whole backup
        assert not [token for token in made.values() if token in output]


class Crowd:
    """Pairs of clients, who race to check, answer and claim the same calls."""

    def __init__(self):
        self.stop = threading.Event()
        self.verdicts, self.answers, self.claims, self.failures = [], [], [], []

    def work(self, url, number):
        with client(url, AGENT) as agent, client(url, REVIEWER) as reviewer:
            for at in count():
                if self.stop.is_set():
                    return
                call = {"id": "1", "name": ("refund", "send")[at % 2], "arguments": {"at": at}}
                body = {"call": call, "episode": f"{number // 2} {at}"}
                verdict = self.post(agent, "/v1/check", body).json()
                self.verdicts.append(verdict)
                path, approved = f"/v1/verdicts/{verdict['id']}", random.random() < 0.8
                answer = {"approved": approved, "reviewer": str(number)}
                if self.post(reviewer, f"{path}/resolve", answer).status_code == 200:
                    self.answers.append((verdict["id"], approved, str(number)))
                if self.post(agent, f"{path}/claim").json()["claimed"]:
                    self.claims.append(verdict["id"])

    def post(self, sender, path, body=None):
        def attempt():
            try:
                return sender.post(path, json=body)
            except httpx.TransportError as error:
                self.failures.append(error)
                self.stop.wait(0.2)

        reply = until(attempt, seconds=200)
        assert reply.status_code in (200, 409), reply.text
        return reply

    def run(self, urls, events):
        """Each event comes after some more calls have been claimed."""
        with ThreadPoolExecutor(20) as threads:
            clients = [threads.submit(self.work, urls[at % len(urls)], at) for at in range(20)]
            try:
                for event in (*events, self.stop.set):
                    goal = len(self.claims) + 25
                    until(lambda goal=goal: len(self.claims) >= goal, seconds=200)
                    event()
            finally:
                self.stop.set()
            for one in clients:
                one.result()

    def check_against(self, store):
        assert set(Counter(self.claims).values()) == {1}
        assert set(Counter(id for id, *_ in self.answers).values()) == {1}
        with cco.Gate(store=store) as gate:
            stored = {verdict.id: verdict for verdict in gate.verdicts(10**6)}
            assert gate.certificate().steps == sum(v.action != "deny" for v in stored.values())
        assert all(stored[one["id"]].action == one["action"] for one in self.verdicts)
        assert all(
            (stored[id].approved, stored[id].reviewer) == (a, r) for id, a, r in self.answers
        )
        assert all(stored[id].claimed and stored[id].may_run for id in self.claims)


@pytest.mark.slow
def test_killing_the_server_under_20_clients_loses_nothing_and_grants_no_claim_twice(tmp_path):
    crowd, announced, restarted = Crowd(), set(), threading.Event()

    def receive(request):  # nothing arrives before the restart
        if restarted.is_set():
            announced.add(json.loads(request.body)["verdict"]["id"])
            return 204, b""

    with (
        stub(receive) as hook,
        Service(tmp_path, "--irreversible", "refund", "--webhook", hook) as service,
    ):
        unanswered = service.check()["id"]
        crowd.run([service.url], [lambda: (service.kill(), restarted.set(), service.start())])
        assert not any(service.claim({"id": id}) for id in crowd.claims)
        until(lambda: unanswered in announced, seconds=200)
    assert crowd.failures
    crowd.check_against(tmp_path / "oversight.db")


@pytest.mark.slow
def test_two_servers_share_postgresql(tmp_path, postgres):
    crowd, store = Crowd(), postgres.new_database()
    gate = open_gate(GateOptions(store=store, irreversible=["refund"]).settings())
    with Service(tmp_path, "--store", store, "--irreversible", "refund") as one:
        with serving(gate) as other:
            ask = one.check()
            threading.Timer(0.2, other.resolve, (ask, True)).start()
            assert one.read(ask, wait=60)["status"] == "approved"
            crowd.run([one.url, other.url], [])
        one.kill()
    assert "hunter2" not in one.output
    crowd.check_against(store)
