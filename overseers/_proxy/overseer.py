"""Proxy Confidence: a local model reads what the agent read, and says how likely its action is."""

import random
import threading
from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cco._checks import Floats, quote, whole_number
from cco._gate.calls import ToolCall
from cco.overseers._calls.call_metadata import Schemas
from cco.overseers._calls.case import label, shown
from cco.overseers._models import ModelName, load_language_model
from cco.overseers._proxy import readouts
from cco.overseers._proxy.actions import Replies, Reply
from cco.overseers._proxy.context import Context
from cco.overseers._proxy.readouts import READOUTS, Reading
from cco.overseers._proxy.text import CHARACTERS_PER_TOKEN, Span, Writer
from cco.overseers._proxy.tree import Query, reader_for

MAX_TOKENS = 2048
_FEWEST_TOKENS = 64  # for the conversation, and as many for the action and the question
_REMEMBERED = 256

Action = ToolCall | str


class _Answer(NamedTuple):
    """The log-probability of each token of a reply, and the characters that each covers."""

    logs: Floats
    covered: list[Span]

    def within(self, spans: Sequence[Span]) -> list[Floats]:
        """For each span of the reply's characters, the tokens that overlap it."""
        return [
            self.logs[[first < stop and start < end for first, end in self.covered]]
            for start, stop in spans
        ]


class ProxyConfidence:
    """Scores tool calls, or text commands, by a local language model's log-probabilities.

    It needs the extra `models`, and no labels. Its scores rank actions, and are not the chance
    that an action is wrong. Threads may share one instance, and then take turns.

    The method is Proxy Confidence (arXiv 2610.03894). The formulas are this project's:

    | Readout | Concern | Weight |
    |---|---|---|
    | `likelihood` | 1 − exp(m / 4), for the log-probability m of a value's least likely token | 1 |
    | `pmi` | 1 / (1 + exp(g)), where the request adds g per token to its log-probability | 1 |
    | `verdict` | P(No) / (P(Yes) + P(No)), when the model is asked if the action is right | 0.25 |
    | `tool_choice` | The share of probability that goes to the other tools | 0.1 |
    | `ensemble` | 1 − the fourth root of the product of (1 − weight × concern) | |

    Both m and g are averaged over the arguments, and the ensemble takes `pmi` with 10 g in place
    of g. A call without arguments counts as one value. So does a text command, whose request is
    the observation and whose rivals are the other candidates. A model in bfloat16 has coarse
    logits, so its `verdict` often ties.

    The model reads the system prompt, the tools, the earlier calls with their results, and last
    the user's messages with the agent's messages that they answer. The agent's other prose is
    left out, so that it cannot vouch for its own call. Text that spells one of the model's special
    tokens gets a space inside it. A reasoning model's thinking is turned off or closed.

    Args:
        model: A name on the Hugging Face hub, or a folder. The model needs a `tokenizer.json`.
            Without a chat template, it is given plain `User:` and `Assistant:` lines.
        readout: Which concern of the table is the score.
        schemas: The tools, as a provider takes them, or a mapping from name to JSON Schema.
            Without them the model sees only the call's own `schema`, and the ensemble leaves
            `tool_choice` out.
        max_tokens: How much of the conversation is read: by default 2,048 tokens, or half of a
            smaller model's context. The system prompt may take a sixth of that, and the tools a
            quarter. Long texts lose their middles, and then the oldest are dropped, but both
            ends of the user's first and latest messages stay. The action comes on top, and is
            never cut.
    """

    weight = 0.5  # so that an untrained gate never takes this score alone for a clear warning

    def __init__(
        self,
        model: ModelName,
        *,
        readout: str = "ensemble",
        schemas: Schemas | None = None,
        max_tokens: int | None = None,
    ) -> None:
        if readout not in READOUTS:
            raise ValueError(f"readout must be one of {', '.join(READOUTS)}, got {quote(readout)}")
        self._readout = readout
        self.name = f"proxy {readout}"
        network, tokenizer = load_language_model(model)
        config = network.config.get_text_config()
        self._limit = getattr(config, "max_position_embeddings", None) or 2 * MAX_TOKENS
        self._writer, self._reader = Writer(tokenizer), reader_for(network)
        template = len(self._writer.tokens(self._writer.prompt("")))
        most = min(MAX_TOKENS, self._limit // 2) if max_tokens is None else max_tokens
        whole_number("max_tokens", most, template + _FEWEST_TOKENS, self._limit - _FEWEST_TOKENS)
        longest = self._limit * CHARACTERS_PER_TOKEN
        self._replies = Replies(self._writer, schemas, most - template, longest)
        self._readings: dict[Reply, Reading] = {}
        self._lock = threading.Lock()

    def __call__(self, state: Any, actions: Sequence[Action]) -> list[float]:
        """The concern about each action, from 0 to 1.

        Args:
            state: For tool calls, the conversation in any provider's format. For text commands,
                the observation.
            actions: A list of tool calls, or a list of text commands.

        Raises:
            ValueError: If an action does not fit the model's context, or if `tool_choice` is the
                readout and a call has no rival in `schemas`. A gate then asks for a review.
        """
        readings = self.read(state, actions)
        for action, reading in zip(actions, readings, strict=True):
            if isinstance(action, ToolCall) and self._readout not in reading.concerns:
                raise ValueError("the readout tool_choice needs schemas= with two or more tools")
        return [reading.concerns.get(self._readout, 0.0) for reading in readings]

    def read(self, state: Any, actions: Sequence[Action]) -> list[Reading]:
        """A [`Reading`][cco.overseers.Reading] of each action, with the readouts' concerns."""
        with self._lock:
            replies = self._replies.of(state, actions)
            if len(self._readings) > _REMEMBERED:
                self._readings.clear()
            unread = [reply for reply in dict.fromkeys(replies) if reply not in self._readings]
            for context, together in groupby(unread, lambda reply: reply.context):
                self._read_together(context, list(together))
            return [self._readings[reply] for reply in replies]

    def explain(self, state: Any, action: Action) -> str:
        """One sentence for the reviewer, which names the argument that is most in doubt."""
        (reading,) = self.read(state, [action])
        concern, key = reading.concerns.get(self._readout, 0.0), reading.doubtful
        if isinstance(action, str):
            return f"A language model's concern about {shown(action)} is {concern:.2f}."
        words = f"A language model's concern about this call is {concern:.2f}"
        if key is None:
            return f"{words}."
        return f"{words}, and it least expected the {label(key)} {shown(action.arguments[key])}."

    def __repr__(self) -> str:
        return f"<overseer {self.name!r}>"

    def _read_together(self, context: Context, replies: list[Reply]) -> None:
        prompt = self._writer.prompt(context.with_request)
        wanted = [self._wanted(prompt, reply) for reply in replies]
        pairs = dict.fromkeys(pair for one in wanted for group in one.values() for pair in group)
        queries, spans = zip(*map(self._query, pairs), strict=True)
        logs = self._reader.read(self._writer.tokens(prompt), queries)
        answers = dict(zip(pairs, map(_Answer, logs, spans), strict=True))
        for reply, texts in zip(replies, wanted, strict=True):
            found = {name: [answers[pair] for pair in group] for name, group in texts.items()}
            self._readings[reply] = self._reading(reply, found)

    def _query(self, pair: tuple[str, str]) -> tuple[Query, list[Span]]:
        query, spans = self._writer.query(*pair)
        if len(query.tokens) > self._limit:  # to cut it would let its end go unread
            raise ValueError(
                f"the action is too long for the model: with its context it takes "
                f"{len(query.tokens):,} tokens, of {self._limit:,}"
            )
        return query, spans

    def _wanted(self, prompt: str, reply: Reply) -> dict[str, list[tuple[str, str]]]:
        """The prompts and replies that each readout needs. `explain` needs the likelihood."""
        context, write = reply.context, self._writer.prompt
        question = write(context.with_request, reply.text, reply.question)
        wanted = {
            "likelihood": [(prompt, reply.text)],
            "pmi": [(write(context.without_request), reply.text)],
            "verdict": [(question, "Yes"), (question, "No")],
        }
        if reply.rivals:
            wanted["tool_choice"] = [(prompt, choice) for choice in (reply.choice, *reply.rivals)]
        needed = READOUTS if self._readout == "ensemble" else ("likelihood", self._readout)
        return {name: texts for name, texts in wanted.items() if name in needed}

    def _reading(self, reply: Reply, answers: dict[str, list[_Answer]]) -> Reading:
        spans = [span for _, span in reply.values] or [(0, len(reply.text))]
        values = answers["likelihood"][0].within(spans)
        concerns = {"likelihood": readouts.likelihood(values)}
        if "pmi" in answers:
            concerns["pmi"] = readouts.pmi(values, answers["pmi"][0].within(spans))
        if "verdict" in answers:
            concerns["verdict"] = readouts.verdict(*(one.logs for one in answers["verdict"]))
        if "tool_choice" in answers:
            chosen, *others = (one.logs for one in answers["tool_choice"])
            concerns["tool_choice"] = readouts.tool_choice(chosen, others)
        if self._readout == "ensemble":
            concerns["ensemble"] = readouts.ensemble(concerns)
        least = {key: float(v.min()) for (key, _), v in zip(reply.values, values, strict=False)}
        return Reading(concerns, least)


class RandomScore:
    """The control for confidence feedback: scores drawn evenly from 0 to 1, whatever the action.

    Args:
        seed: The seed of its random numbers.

    Examples:
        >>> RandomScore(seed=1)("Any state.", ["any action"]) == RandomScore(seed=1)("", [""])
        True
    """

    name = "random score"

    def __init__(self, seed: int = 0) -> None:
        self._random = random.Random(whole_number("seed", seed))

    def __call__(self, state: Any, actions: Sequence[Any]) -> list[float]:
        """A random score for each action."""
        return [self._random.random() for _ in actions]

    def state_dict(self) -> dict[str, NDArray[np.int64]]:
        """The state of its random number generator, which a wrapper saves."""
        return {"generator": np.array(self._random.getstate()[1], np.int64)}

    def load_state_dict(self, state: Mapping[str, NDArray[np.int64]]) -> None:
        """Restore the state that `state_dict` gave."""
        self._random.setstate((self._random.VERSION, tuple(state["generator"].tolist()), None))
