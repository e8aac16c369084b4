"""The example agent in JavaScript, whose client code the manual shows."""

import json
import os
import shutil
import subprocess

import pytest
from folders import ROOT
from manual import blocks
from service import AGENT, serving, stub, until

import cco

EXAMPLE = ROOT / "experiments" / "examples" / "gated_agent.mjs"
NODE = shutil.which("node") or pytest.skip("needs Node", allow_module_level=True)

ONE_CALL_EACH = f"""
import {{ gated }} from {json.dumps(EXAMPLE.as_uri())};
const proposal = {{ call: {{ id: "1", name: "send", arguments: {{}} }}, episode: "chat" }};
for (const service of JSON.parse(process.env.SERVICES))
  console.log(JSON.stringify(await gated(service, proposal, () => "RAN")));
"""


def outcomes(*urls, tries=1):
    services = json.dumps([{"url": url, "token": AGENT, "tries": tries} for url in urls])
    command = [NODE, "--input-type=module", "--eval", ONE_CALL_EACH]
    output = subprocess.check_output(command, env=os.environ | {"SERVICES": services}, timeout=120)
    return [json.loads(line) for line in output.splitlines()]


def test_the_manual_shows_the_examples_own_code():
    (shown,) = [one for one in blocks(ROOT / "docs/reference/http.md", "text") if "gated(" in one]
    assert shown in EXAMPLE.read_text(encoding="utf-8")


def test_the_example_agent_is_gated():
    tiers = {"get_*": "read", "refund_*": "irreversible"}
    with serving(cco.Gate(tiers=tiers)) as service:
        env = os.environ | {"CCO_URL": service.url, "CCO_AGENT_TOKEN": AGENT}
        with subprocess.Popen([NODE, EXAMPLE], env=env, stdout=subprocess.PIPE, text=True) as agent:
            try:
                service.resolve(until(service.queue)[0], False, comment="It is order W17")
                service.resolve(until(service.queue)[0], True)
                read, wrong, right = agent.communicate(timeout=60)[0].splitlines()
            finally:
                agent.kill()
        claimed = [verdict.claimed for verdict in service.gate.verdicts()]
    assert (agent.returncode, claimed) == (0, [True, False, True])
    assert (read.endswith("delivered."), right.endswith("W17 is refunded.")) == (True, True)
    assert ("It is order W17" in wrong, "refunded" in wrong) == (True, False)


ALLOWED, CLAIMED = (200, b'{"id": "1", "may_run": true}'), (200, b'{"claimed": true}')
UNEXPECTED = [None, (200, b"<html>"), (200, b"null"), (200, b"{}"), (204, b"")]
UNEXPECTED += [(200, b'{"id": "1", "may_run": "false", "claimed": "false"}')]
UNEXPECTED += [(code, b'{"id": "1", "may_run": true, "claimed": true}') for code in (401, 503)]
UNEXPECTED += [(307, b"", ("Location", "/0/v1/check")), (307, b"", ("Location", "/0/claim"))]


def test_no_unexpected_reply_lets_the_call_run():
    cases = [(ALLOWED, CLAIMED)]
    cases += [pair for reply in UNEXPECTED for pair in ((reply, CLAIMED), (ALLOWED, reply))]

    def answer(request):
        return cases[int(request.path.split("/")[1])][request.path.endswith("/claim")]

    with stub(answer) as url:
        sound, *others = outcomes(*(f"{url}/{at}" for at in range(len(cases))))
    assert (sound, len(others), "RAN" in others) == ("RAN", 20, False)


def test_the_call_does_not_run_while_the_service_is_down():
    with serving(cco.Gate(audit=None)) as service:
        pass
    (told,) = outcomes(service.url)
    assert told.startswith("This call did not run")


def test_a_lost_reply_to_a_claim_runs_nothing_and_a_retry_goes_to_a_person():
    lost = []

    def relay(request):
        reply = service.agent.post(request.path, content=request.body)
        if reply.json().get("claimed") and not lost:
            return lost.append(reply)
        return reply.status_code, reply.content

    with serving(cco.Gate(audit=None)) as service, stub(relay) as url:
        assert outcomes(url, tries=5) == ["This call did not run, but an earlier try may have."]
        call = {"id": "1", "name": "send", "arguments": {}}
        again = service.agent.post("/v1/check", json={"call": call, "episode": "chat"}).json()
        assert service.gate.verdict(again["id"]).cause == "already started"
