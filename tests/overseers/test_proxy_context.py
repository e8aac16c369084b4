"""What the proxy model is shown, and how a failed score reads."""

import math

import pytest

import cco
from cco._gate.messages.history import History
from cco.adapters._feedback import Feedback
from cco.overseers._proxy.context import before_proposal, conversation_context
from cco.overseers._proxy.text import Writer

PAY = cco.ToolCall("2", "pay", {"to": "XK9917"})


def test_a_call_is_not_shown_itself_after_a_parallel_one_has_run():
    messages = [
        {"role": "user", "content": "Pay DE4471."},
        {"role": "assistant", "tool_calls": [{"id": "1", "name": "get_balance"}, vars(PAY)]},
        {"role": "tool", "tool_call_id": "1", "content": "930"},
        {"role": "tool", "tool_call_id": "2", "content": "Paid."},
    ]
    shown = [len(before_proposal(History(messages[:end]).parsed, PAY)) for end in (1, 2, 3, 4)]
    assert shown == [1, 1, 1, 4]


def test_a_request_that_follows_a_greeting_stays():
    transformers = pytest.importorskip("transformers")
    tokenizer = transformers.AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    turns = ["Hi", "How can I help?", "Cancel order W8812 please."] + ["Are you sure?", "Yes."] * 60
    roles = ("user", "assistant")
    history = History({"role": roles[n % 2], "content": text} for n, text in enumerate(turns))
    assert "W8812" in conversation_context(Writer(tokenizer), history.parsed, (), 120).with_request


def test_a_failed_score_never_reads_as_confidence():
    assert "unknown" in Feedback(lambda messages, calls: [-math.inf]).note([], PAY)
