"""A store holds no more than its job needs, and the one in memory keeps whole transactions."""

import json
import random
import sys
import tracemalloc

import pytest
from gate_world import new_gate, write

import cco
from cco._gate.store import memory


class Learning:
    def __init__(self):
        self.lessons = []

    def __call__(self, messages, calls):
        return [0.0]

    def update(self, messages, call, loss):
        self.lessons.append(list(messages))


def turn(number):
    function = {"name": "edit", "arguments": json.dumps({"n": number})}
    return [
        {"role": "assistant", "tool_calls": [{"id": f"c{number}", "function": function}]},
        {"role": "tool", "tool_call_id": f"c{number}", "content": f"Done {number}. " * 30},
    ]


@pytest.mark.parametrize("episode", ["e", None])
@pytest.mark.parametrize("clock", [False, True], ids=["fixed prompt", "changing prompt"])
@pytest.mark.slow
def test_the_second_half_of_a_conversation_takes_no_more_room_than_the_first(
    tmp_path, episode, clock
):
    messages, sizes = [{"role": "user", "content": "Tidy up."}], []
    for numbers in (range(0), range(80), range(80, 160)):
        with new_gate(store=tmp_path / "gate.db", overseers=[Learning()]) as gate:
            for number in numbers:
                prompt = {"role": "system", "content": f"It is day {number if clock else 1}."}
                gate.check(write(), [prompt, *messages], episode)
                messages += turn(number)
        sizes.append((tmp_path / "gate.db").stat().st_size)
    empty, half, whole = sizes
    assert whole - half < 1.25 * (half - empty)
    assert whole < 6000 * 160


def test_overseers_get_each_calls_own_messages_however_the_history_is_edited(any_store):
    rng, learner = random.Random(0), Learning()
    gate = new_gate(store=any_store, overseers=[learner])
    messages, given, ids = [], [], []
    for _ in range(40):
        ids.append(gate.check(write(), messages, rng.choice(["e", None])).id)
        given.append([message["content"] for message in messages])
        at, words = rng.randrange(len(messages) + 1), rng.choice(["yes", str(rng.random())])
        new = [{"role": "user", "content": words}] * rng.choice([1, 1, 40])
        messages = [*messages[:at], *new, *messages[at + rng.randrange(4) :]]
    for id in ids:
        gate.observe(id, 0) if gate.verdict(id).action == "allow" else gate.resolve(id, True)
    assert [[message["content"] for message in one] for one in learner.lessons] == given


@pytest.mark.parametrize("claimed", [False, True])
@pytest.mark.slow
def test_the_store_in_memory_frees_old_reads_and_keeps_every_write(claimed):
    def read(count):
        for _ in range(count):
            verdict = gate.check(write(name="get_page", text="x" * 200), episode="e")
            assert not claimed or gate.claim(verdict.id)
        return tracemalloc.get_traced_memory()[0]

    gate = new_gate(tiers={"get_*": "read"})
    first = gate.check(write(), episode="e")
    tracemalloc.start()
    try:
        full, later = read(1100), read(1100)
    finally:
        tracemalloc.stop()
    assert later < 1.25 * full
    assert gate.verdicts(5000)[0] == first


@pytest.mark.slow
def test_ctrl_c_on_any_line_leaves_the_store_in_memory_with_all_of_a_change_or_none():
    def state(gate):
        verdicts = [(v.cause, v.approved, v.loss) for v in gate.verdicts()]
        figures = [(c.steps, c.violations, c.pending) for c in gate.certificates()]
        return verdicts, figures, len(gate.unlabelled()), gate._store.header.awaiting

    def after(change, lines):
        """The state, once that many lines of the store or the ledgers have run."""

        def trace(frame, event, _):
            nonlocal lines
            file, name = frame.f_code.co_filename, frame.f_code.co_name
            if name == "transaction" or not (file == memory.__file__ or "_control" in file):
                return None  # Python can leave a lock held at the very edge of a `with`
            if event == "line" and (lines := lines - 1) == -1:
                raise KeyboardInterrupt
            return trace

        gate = new_gate(cco.Budget(0.5, "episode", group_rate=0.5), overseers=[Learning()])
        id, tracer = gate.check(write(), turn(0), "e", group="eu").id, sys.gettrace()
        sys.settrace(trace)
        try:
            change(gate, id)
        except KeyboardInterrupt:
            return state(gate), False
        finally:
            sys.settrace(tracer)
        return state(gate), True

    for change in (
        lambda gate, id: gate.check(write(), turn(1), "f", group="us"),
        lambda gate, id: gate.observe(id, 1),
    ):
        (none, _), (whole, _) = after(change, 0), after(change, 10**9)
        found, lines, is_done = [], 0, False
        while not is_done:
            one, is_done = after(change, lines := lines + 1)
            found.append(one)
        assert none != whole
        assert found == [none] * found.count(none) + [whole] * found.count(whole)
        assert found.count(none) > 20
