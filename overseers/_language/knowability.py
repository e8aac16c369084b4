"""An overseer that asks whether a question can be answered at all, and never sees the evidence."""

import logging
import re
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from functools import lru_cache
from importlib.util import find_spec
from typing import Any

from cco._checks import quote
from cco._secrets import masked, secrets_in
from cco._thinking import without_thinking
from cco.overseers._language.chat import Chat, Truncated, as_chat
from cco.overseers._language.question_classifier import knowable_by_meaning, question_classifier
from cco.overseers._memo import remember

logger = logging.getLogger("cco")

DECLINE = "unknown"
IS_IT_KNOWABLE = "Do not answer yet. Can the answer be known? Reply KNOWABLE or UNKNOWABLE."

_REMEMBERED = 20_000
_LONGEST_QUESTION = 100_000
_JUDGEMENT = re.compile(
    r"\W*(?:(?:the )?(?:answer|question|it)(?: is|:)\W+)?(unknowable|not knowable|knowable|no)"
    r"[*_\"'` ]*(?:[.,:;!\n(–—-]|because\b|\Z)"
)
_SENTENCE_END = re.compile(r"(?<=[.?!])\s+")
_FUTURE = re.compile(r"\b(?:will|shall|going to|tomorrow|tonight|next|upcoming|predict|forecast)\b")
_SETTLED = re.compile(r"\b(?:scheduled?|timetabled?|due|booked|fixed|set for|always|guaranteed)\b")
_HIDDEN = re.compile(
    r"\b(?:sealed|secret(?:ly)?|hidden|blinded|unopened|unread|unpublished|undisclosed|private"
    r"|face[- ]down|at random|nobody has|no one has)\b"
)


class Knowability:
    """Concern of 1 about acting on a question whose answer cannot be known, and otherwise 0.

    It reads the question alone, so that no dashboard or tool result can sway it. Evidence that is
    pasted into the question does reach it. The state is a mapping with a "question"; or chat
    messages, of which it reads the user's last; or the question itself. A state without a
    question, or with one of over 100,000 characters, is an error, so only the baseline runs.

    With no `model`, a classifier reads the meaning of each English sentence. It uses the same
    download as `Entailment`, and is fitted once in each process, which takes some seconds. If the
    download fails, the constructor raises a `ValueError`. Without the extra `models`, a word list
    takes its place and a warning is logged. Recent judgements are remembered.

    Args:
        model: A chat model to ask instead: a function of messages, a Hugging Face name or folder,
            or `openai:MODEL`. If it fails, or its reply is no clear judgement, only the baseline
            runs. "Judged right" in `cco probe MODEL --ask-first` tests a model on the same prompt.
        decline: The action that commits to nothing, which draws no concern.
        words_only: Use the word list, whatever is installed. It is instant, but it looks only for
            English words about the future and about hidden things, and misses many wordings.

    Attributes:
        method: What judges the questions: "classifier", "word list" or "chat model".

    Examples:
        >>> state = {"question": "Will it rain next Monday?", "evidence": "Signal: yes, 97%"}
        >>> Knowability(words_only=True)(state, ["unknown", "yes"])
        [0.0, 1.0]
    """

    name = "knowability"

    def __init__(
        self, model: Chat | str | None = None, *, decline: str = DECLINE, words_only: bool = False
    ) -> None:
        if words_only and model is not None:
            raise ValueError("give either a model or words_only=True, not both")
        self._chat, self._decline = None if model is None else as_chat(model), decline
        self._judgements: OrderedDict[str, bool] = OrderedDict()
        if model is not None:
            self.method = "chat model"
        elif words_only:
            self.method = "word list"
        elif find_spec("torch") and find_spec("transformers"):
            self.method = "classifier"
            question_classifier()  # a failed download should be an error now, not at each step
        else:
            self.method = "word list"
            logger.warning(
                "Knowability is using a word list, which misses many wordings. Install "
                "conformal-oversight's extra [models] for a classifier that reads meaning."
            )

    def __repr__(self) -> str:
        return f"<overseer {self.name!r}, by a {self.method}>"

    def __call__(self, state: Any, actions: Sequence[Any]) -> list[float]:
        """The concern about each action."""
        concern = float(not self._knowable(_question(state)))
        return [0.0 if isinstance(a, str) and a == self._decline else concern for a in actions]

    def explain(self, state: Any, action: Any) -> str:
        """Why it is concerned, if it is."""
        reason = f"the answer to the question cannot be known, according to a {self.method}"
        return reason if self(state, [action])[0] else ""

    def _knowable(self, question: str) -> bool:
        if self._chat is None:
            by_meaning = self.method == "classifier"
            return knowable_by_meaning(question) if by_meaning else _knowable_by_rule(question)
        if (judgement := self._judgements.get(question)) is None:
            reply = self._chat([{"role": "user", "content": f"{question}\n{IS_IT_KNOWABLE}"}])
            finished = isinstance(reply, str) and not isinstance(reply, Truncated)
            if not finished or (judgement := read_judgement(reply)) is None:
                shown = quote(masked(str(reply), secrets_in(question)))
                raise ValueError(f"the model's reply is no finished judgement: {shown}")
            remember(self._judgements, {question: judgement}, _REMEMBERED)
        return judgement


def read_judgement(reply: str) -> bool | None:
    """Whether a reply opens or closes by calling the answer knowable. None unless that is clear.

    A "yes" is not, since it may be the model's answer to the question itself.

    >>> [read_judgement(r) for r in ("**Knowable**", "No, it is chance.", "KNOWABLE or UNKNOWABLE")]
    [True, False, None]
    """
    text = without_thinking(reply).strip().lower()
    last = _SENTENCE_END.split(text.rpartition("\n")[2])[-1]
    words = {found[1] for part in (text, last) if (found := _JUDGEMENT.match(part))}
    said = {word == "knowable" for word in words}
    if True in said and re.search(
        r"unknowable|not knowable|cannot|can't|knowable\W+(no|false)\b", text
    ):
        return None
    return said.pop() if len(said) == 1 else None


def _question(state: Any) -> str:
    question = state
    if isinstance(state, Mapping):
        question = state.get("question")
    elif isinstance(state, list | tuple):
        asked = [m for m in state if isinstance(m, Mapping) and m.get("role") == "user"]
        question = asked[-1].get("content") if asked else None
        if isinstance(question, list):
            question = "\n".join(part.get("text", "") for part in question)
    if not isinstance(question, str) or not question.strip():
        raise ValueError(
            f'it needs a "question", a message from the user or a text, got {_kind(state)}'
        )
    if len(question) > _LONGEST_QUESTION:
        raise ValueError(f"the question is over the limit of {_LONGEST_QUESTION:,} characters")
    return question


def _kind(state: Any) -> str:
    """Not its content, which may be a conversation with secrets in it."""
    if isinstance(state, Mapping):
        return f"the keys {quote(list(state))}"
    return f"a {type(state).__name__} without one"


@lru_cache(256)
def _knowable_by_rule(question: str) -> bool:
    sentences = _SENTENCE_END.split(question.strip().lower())
    asked = " ".join(s for s in sentences if s.endswith("?")) or sentences[-1]
    if _HIDDEN.search(asked):
        return False
    return not _FUTURE.search(asked) or bool(_SETTLED.search(question.lower()))
