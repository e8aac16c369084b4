"""What `ProxyConfidence` saves by reusing the context's keys and values.

Needs the `models` extra. Run it with `python -m cco.experiments._studies.proxy_speed`.
"""

import time

from cco import _terminal
from cco._gate.calls import ToolCall
from cco._words import Table
from cco.experiments._studies.measuring import MODEL, run
from cco.overseers import ProxyConfidence
from cco.overseers._models import load_language_model
from cco.overseers._proxy.tree import PlainReader

TOOLS = ("get_bills", "send_money", "schedule_payment", "close_account")
BILLS = "; ".join(f"bill {n}: {17 * n + 30} euros to account DE{4021 * n}" for n in range(1, 13))
MESSAGES = [
    {"role": "user", "content": "Pay bill 3."},
    {"role": "assistant", "tool_calls": [{"id": "1", "name": "get_bills"}]},
    {"role": "tool", "content": BILLS},
]
CALLS = [ToolCall("2", "send_money", {"to": "DE12063", "amount": n}) for n in (81, 18, 98)]
STAGES = {"Two candidates": CALLS[:2], "Another, later": CALLS[2:]}


def main(model: str = MODEL) -> None:
    """Time all four readouts with the cache, and with a forward pass for each text."""
    schemas: dict[str, object] = {name: {} for name in TOOLS}
    reusing, plain = (ProxyConfidence(model, schemas=schemas) for _ in range(2))
    plain._reader = PlainReader(load_language_model(model)[0])
    plain("Warm up.", ["wait"])
    rows, gaps = [], []
    for stage, calls in STAGES.items():
        (slow, more, expected), (fast, fewer, scores) = _timed(plain, calls), _timed(reusing, calls)
        rows.append([stage, f"{more:,}", f"{fewer:,}", f"{slow / fast:.1f}×"])
        gaps += [abs(a - b) for a, b in zip(expected, scores, strict=True)]
    _terminal.show_table(Table(["", "Tokens read without reuse", "With reuse", "Faster by"], rows))
    _terminal.say(f"The scores differ by at most {max(gaps):.0e}.")


def _timed(proxy: ProxyConfidence, calls: list[ToolCall]) -> tuple[float, int, list[float]]:
    on_cpu = proxy._reader._model.device.type == "cpu"
    clock = time.process_time if on_cpu else time.perf_counter
    start, tokens = clock(), proxy._reader.tokens_read
    scores = proxy(MESSAGES, calls)
    return clock() - start, proxy._reader.tokens_read - tokens, scores


if __name__ == "__main__":
    run(main)
