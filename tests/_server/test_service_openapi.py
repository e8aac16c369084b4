"""The service does what its OpenAPI description says, and no request draws a 5xx.

CCO_EXAMPLES=300 makes a longer search.
"""

import os
from itertools import count

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from service import AGENT, REVIEWER, serving

import cco

schemathesis = pytest.importorskip("schemathesis")

EXAMPLES = int(os.environ.get("CCO_EXAMPLES", 4))


@pytest.mark.slow
def test_schemathesis_finds_no_server_error_and_no_undescribed_reply(tmp_path):
    from schemathesis.specs.openapi import checks

    wanted = [
        schemathesis.checks.not_a_server_error,
        checks.status_code_conformance,
        checks.content_type_conformance,
        checks.response_schema_conformance,
    ]
    gate = cco.Gate(
        store=tmp_path / "gate.db", tiers={"refund": "irreversible"}, keep_messages=True
    )
    with serving(gate) as service:
        schema = schemathesis.openapi.from_dict(service.agent.get("/openapi.json").json())
        operations = [found.ok() for found in schema.get_all_operations()]
        assert len(operations) >= 18
        succeeded, episodes = set(), count()

        def send(case, is_known):
            if is_known and "id" in (case.path_parameters or {}):  # or nearly all would get 404
                ask = service.check(episode=next(episodes))
                case.path_parameters["id"] = ask["id"]
                if case.path.endswith(("correct", "observe", "finish")):
                    service.resolve(ask, True)
                if case.path.endswith("finish"):
                    service.claim(ask)
                if case.path.endswith("{id}"):
                    service.resolve(ask, False, comment="No")
            token = AGENT if case.operation.tags == ["agent"] else REVIEWER
            reply = case.call(service.url, headers={"Authorization": f"Bearer {token}"})
            case.validate_response(reply, checks=wanted)
            if reply.status_code == 200:
                succeeded.add(case.operation.label)

        for operation in operations:
            for mode in schemathesis.GenerationMode:
                cases = operation.as_strategy(generation_mode=mode)
                search = settings(max_examples=EXAMPLES, suppress_health_check=list(HealthCheck))
                search(given(cases, st.sampled_from([True, True, False]))(send))()
    assert succeeded == {operation.label for operation in operations}
