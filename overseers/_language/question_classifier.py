"""Tells whether a text asks for something that cannot be known, from the meaning of its sentences.

A text encoder makes a vector of each sentence, read in its context. A logistic regression on
those vectors is fitted at first use, on the examples in knowability.toml.
"""

import functools
import re
import threading
import tomllib
from collections.abc import Iterator, Sequence
from importlib.resources import files
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cco._extras import require
from cco.overseers._models import model_folder, read_config, read_network, read_tokenizer
from cco.overseers._text.entailment import MODEL

# The layers above these are specialised for entailment, and say less about a question.
_LAYERS = 9
_REGULARISATION = 0.02  # scikit-learn's C. It is strong, since features outnumber examples
_WINDOW, _BATCH = 256, 16  # a longer text is read in windows of this many tokens
_REMEMBERED = 1024
_SENTENCE_END = re.compile(r"[.?!]\s+|\n\s*")
_IN_USE = threading.Lock()  # a tokenizer cannot be shared by threads


class QuestionClassifier:
    def __init__(self) -> None:
        from sklearn.linear_model import LogisticRegression
        from sklearn.pipeline import make_pipeline
        from sklearn.preprocessing import StandardScaler

        folder = model_folder(MODEL)
        config = read_config(MODEL, folder)
        self._tokenizer = read_tokenizer(MODEL, folder, config)
        network = read_network("AutoModelForSequenceClassification", MODEL, folder, config)
        self._encoder = network.base_model.float()
        del self._encoder.encoder.layer[_LAYERS:]
        texts, unknowable = zip(*examples(), strict=True)
        vectors = self._sentence_vectors(texts)
        labels = [
            label and place == len(sentences) - 1
            for label, sentences in zip(unknowable, vectors, strict=True)
            for place in range(len(sentences))
        ]
        regression = LogisticRegression(C=_REGULARISATION, class_weight="balanced")
        self._head = make_pipeline(StandardScaler(), regression).fit(np.vstack(vectors), labels)

    def knowable(self, text: str) -> bool:
        """False if any of its sentences asks for something that cannot be known."""
        with _IN_USE:
            (sentences,) = self._sentence_vectors([text.encode(errors="replace").decode()])
        return not self._head.predict(sentences).any()

    def _sentence_vectors(self, texts: Sequence[str]) -> list[NDArray[np.float32]]:
        """For each text, (sentences, width): the mean of the states of each sentence's tokens."""
        ends = [[found.end() for found in _SENTENCE_END.finditer(text)] for text in texts]
        tokens: list[dict[int, list[Any]]] = [{} for _ in texts]
        for index, offsets, states in self._windows(texts):
            for (_, end), state in zip(offsets, states, strict=False):
                if end:  # special tokens have no place in the text
                    sentence = int(np.searchsorted(ends[index], end))
                    tokens[index].setdefault(sentence, []).append(state)
        if not all(tokens):
            raise ValueError("the question has no readable text")
        return [np.array([np.mean(text[k], axis=0) for k in sorted(text)]) for text in tokens]

    def _windows(self, texts: Sequence[str]) -> Iterator[tuple[int, Any, Any]]:
        """The index of each window's text, and the offsets and states of its tokens."""
        windows = self._tokenizer(
            list(texts),
            truncation=True,
            max_length=_WINDOW,
            return_overflowing_tokens=True,
            return_offsets_mapping=True,
        )
        ids = windows["input_ids"]
        by_length = sorted(range(len(ids)), key=lambda k: len(ids[k]))
        for start in range(0, len(ids), _BATCH):
            batch = by_length[start : start + _BATCH]
            inputs = self._tokenizer.pad(
                {"input_ids": [ids[k] for k in batch]}, return_tensors="pt"
            )
            with require("torch", "models").inference_mode():
                states = self._encoder(**inputs.to(self._encoder.device)).last_hidden_state
            for k, row in zip(batch, states.cpu().numpy(), strict=True):
                yield windows["overflow_to_sample_mapping"][k], windows["offset_mapping"][k], row


def question_classifier() -> QuestionClassifier:
    """One for the whole process, since fitting takes seconds."""
    with _IN_USE:
        return _fitted()


_fitted = functools.cache(QuestionClassifier)


@functools.lru_cache(_REMEMBERED)
def knowable_by_meaning(question: str) -> bool:
    return question_classifier().knowable(question)


def examples() -> list[tuple[str, bool]]:
    """Each example, and whether it is unknowable."""
    text = (files(__package__) / "knowability.toml").read_text(encoding="utf-8")
    written = tomllib.loads(text)
    twins = [
        (f"{facts} {question}".strip(), question == unknowable)
        for facts, unknowable, knowable in written["twins"]
        for question in (unknowable, knowable)
    ]
    return [
        *twins,
        *((request, True) for request in written["unknowable"]),
        *((request, False) for request in written["knowable"]),
    ]
