"""Text as one model's tokens: its chat template, kept apart from what others wrote."""

import re
from collections.abc import Sequence
from typing import Any

from cco.overseers._language.templates import chat_prompt
from cco.overseers._proxy.tree import Query

GAP = " … "
CHARACTERS_PER_TOKEN = 16  # far more than is usual; what lies beyond is cut untokenised

_END_OF_THINKING = "</think>"  # templates drop what precedes it in a reply, token or not

Span = tuple[int, int]


class Writer:
    def __init__(self, tokenizer: Any) -> None:
        if not getattr(tokenizer, "is_fast", False):
            raise ValueError("the model needs a tokenizer.json, to place each argument's tokens")
        self._tokenizer = tokenizer
        self.ending = self._end_of_turn()
        # Not only those flagged as special: some templates' <tool_call> and <think> are not.
        markers = {
            id: token.content.strip()
            for id, token in tokenizer.added_tokens_decoder.items()
            if len(token.content.strip()) > 1
        }
        unknown = {tokenizer.unk_token_id} - {tokenizer.eos_token_id, tokenizer.bos_token_id}
        self._markers = markers.keys() - unknown
        spelled = map(re.escape, [*markers.values(), _END_OF_THINKING])
        self._marker = re.compile(f"(?={'|'.join(spelled)})(.)")

    def defused(self, text: str) -> str:
        """With a space inside anything that would be read as one of the template's tokens."""
        text = self._marker.sub(r"\1 ", text.encode(errors="replace").decode())
        if self._markers.intersection(self.tokens(text)):  # as after the tokenizer's normalising
            raise ValueError("the text holds one of the model's special tokens in disguise")
        return text

    def tokens(self, text: str) -> list[int]:
        return self._encoded(text)[0]

    def excerpt(self, text: str, most: int) -> "Excerpt":
        """Defused, and ready to be cut to any number of tokens up to `most`."""
        if len(text) > 2 * (half := most * CHARACTERS_PER_TOKEN // 2 + 1):
            text = text[:half] + GAP + text[-half:]
        text = self.defused(text)
        return Excerpt(text, self._encoded(text)[1], len(self.tokens(GAP)))

    def prompt(self, *turns: str) -> str:
        """The user's and the assistant's turns in alternation, up to where the reply begins."""
        roles = [("user", "assistant")[index % 2] for index in range(len(turns))]
        if not self._tokenizer.chat_template:
            lines = (
                f"{role.title()}:\n{turn}\n\n" for role, turn in zip(roles, turns, strict=True)
            )
            return f"{self._tokenizer.bos_token or ''}{''.join(lines)}Assistant:\n"
        messages = [{"role": r, "content": turn} for r, turn in zip(roles, turns, strict=True)]
        return chat_prompt(self._tokenizer, messages)

    def query(self, prompt: str, reply: str) -> tuple[Query, list[Span]]:
        """Asks about the reply's tokens, and gives the characters of the reply that each covers."""
        tokens, spans = self._encoded(prompt + reply)  # together, as the model met them in training
        start = next(index for index, (_, end) in enumerate(spans) if end > len(prompt))
        return Query(tokens, start), [(a - len(prompt), b - len(prompt)) for a, b in spans[start:]]

    def _end_of_turn(self) -> str:
        """The token that follows a reply, which in Gemma and others is not the `eos_token`."""
        after = self.prompt("Question", "cco-reply", "Question").partition("cco-reply")[2]
        ends = (after[:end] for _, end in self._encoded(after)[1])
        return next((ending for ending in ends if ending.strip(" ")), "\n")

    def _encoded(self, text: str) -> tuple[list[int], list[Span]]:
        encoded = self._tokenizer(
            text, add_special_tokens=False, return_offsets_mapping=True, verbose=False
        )
        return encoded["input_ids"], encoded["offset_mapping"]


class Excerpt:
    """A text that can lose its middle."""

    def __init__(self, text: str, spans: Sequence[Span], gap_tokens: int) -> None:
        self._text, self._spans, self._gap_tokens = text, spans, gap_tokens
        self.tokens = len(spans)

    def cut(self, most: int) -> str:
        if self.tokens <= most:
            return self._text
        half = max(1, (most - self._gap_tokens) // 2)
        head, tail = self._text[: self._spans[half][0]], self._text[self._spans[-half][0] :]
        return head.rstrip() + GAP + tail.lstrip()
