"""Log-probabilities of texts that begin alike, with every shared token read once."""

import inspect
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np

from cco._checks import Floats
from cco._extras import require

_TOKENS_PER_PASS = 512  # bounds the memory that logits and the mask take
_BRANCH_TOKENS = 1024  # and this, what the cache holds beyond the trunk


@dataclass(frozen=True)
class Query:
    """Asks for log P(token | those before it) of `tokens[start:]`. `start` is at least 1."""

    tokens: Sequence[int]
    start: int


class PlainReader:
    """One forward pass for each query, which suits any causal model."""

    def __init__(self, model: Any) -> None:
        self._model, self._torch = model, require("torch", "models")
        self._trims = "logits_to_keep" in inspect.signature(model.forward).parameters
        self.tokens_read = 0

    def read(self, trunk: Sequence[int], queries: Sequence[Query]) -> list[Floats]:
        """An array for each query. `trunk` is what most of them, and later ones, begin with."""
        found: list[Floats] = []
        with self._torch.inference_mode():
            # "Yes" and "No" differ only in their last token, so one pass serves both.
            for (tokens, start), alike in groupby(queries, lambda q: (q.tokens[:-1], q.start)):
                count = len(tokens) + 1 - start
                trim = {"logits_to_keep": count} if self._trims else {}
                logits = self._model(self._tensor([tokens]), use_cache=False, **trim).logits
                self.tokens_read += len(tokens)
                for query in alike:
                    found.append(
                        self._picked(logits[0, -count:], range(count), query.tokens[start:])
                    )
        return found

    def _picked(self, logits: Any, rows: Sequence[int], tokens: Sequence[int]) -> Floats:
        picked = logits.float().log_softmax(-1)[self._tensor(rows), self._tensor(tokens)]
        return np.array(picked.tolist())

    def _tensor(self, numbers: Sequence[Any]) -> Any:
        return self._torch.tensor(list(numbers), dtype=self._torch.long, device=self._model.device)


class TreeReader(PlainReader):
    """Reads the queries as one prefix tree, in which a token attends only to its ancestors.

    The trunk's keys and values are kept for the next call. One thread may use it at a time.
    """

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self._kept: Sequence[int] = ()
        self._cache: Any = None
        self._cache_name = _cache_name(model)

    def read(self, trunk: Sequence[int], queries: Sequence[Query]) -> list[Floats]:
        found: list[Floats] = []
        with self._torch.inference_mode():
            while len(found) < len(queries):
                tree, asked = _Tree(trunk), []
                for query in queries[len(found) :]:
                    nodes = tree.add(query.tokens[:-1])[query.start - 1 :]
                    asked.append(list(zip(nodes, query.tokens[query.start :], strict=True)))
                    if len(tree.tokens) > len(trunk) + _BRANCH_TOKENS:
                        break
                answers = self._run(tree, trunk, {pair for pairs in asked for pair in pairs})
                found += [np.array([answers[pair] for pair in pairs]) for pairs in asked]
        return found

    def _run(
        self, tree: "_Tree", trunk: Sequence[int], asked: set[tuple[int, int]]
    ) -> dict[tuple[int, int], float]:
        """The log-probability of each (node, next token)."""
        # The cache holds no logits, so a node that is asked about is read again.
        reused = min(_shared_length(self._kept, trunk), min(asked)[0])
        cache = self._cache if reused else _empty_cache(self._model)
        self._kept, self._cache = (), None  # a pass that fails leaves the cache half written
        _cut_to(cache, reused)
        answers: dict[tuple[int, int], float] = {}
        for start in range(reused, len(tree.tokens), _TOKENS_PER_PASS):
            stop = min(start + _TOKENS_PER_PASS, len(tree.tokens))
            pairs = [pair for pair in asked if start <= pair[0] < stop]
            nodes, rows = np.unique([node - start for node, _ in pairs], return_inverse=True)
            logits = self._model(
                self._tensor([tree.tokens[start:stop]]),
                position_ids=self._tensor([tree.depths[start:stop]]),
                attention_mask=self._mask(tree, start, stop),
                use_cache=True,
                logits_to_keep=self._tensor(nodes.tolist()),
                **{self._cache_name: cache},
            ).logits
            picked = self._picked(logits[0], rows.tolist(), [token for _, token in pairs])
            answers.update(zip(pairs, picked.tolist(), strict=True))
            self.tokens_read += stop - start
        _cut_to(cache, len(trunk))
        self._kept, self._cache = trunk, cache
        return answers

    def _mask(self, tree: "_Tree", start: int, stop: int) -> Any:
        mask = self._torch.zeros(stop - start, stop, dtype=self._model.dtype)
        hidden = self._torch.from_numpy(~tree.ancestors(start, stop))
        mask.masked_fill_(hidden, self._torch.finfo(mask.dtype).min)
        return mask[None, None].to(self._model.device)


def reader_for(model: Any) -> PlainReader:
    """A tree needs full attention in every layer, by the mask and the positions that it gives."""
    parameters = inspect.signature(model.forward).parameters.keys()
    full_attention = require("transformers.cache_utils", "models").DynamicLayer
    suits = (
        parameters >= {"position_ids", "logits_to_keep", _cache_name(model)}
        and model.is_backend_compatible()
        and model.config._attn_implementation in ("sdpa", "eager")
        and all(type(layer) is full_attention for layer in _empty_cache(model).layers)
    )
    return TreeReader(model) if suits else PlainReader(model)


class _Tree:
    """Nodes are numbered as they are added, so the trunk comes first and parents precede."""

    def __init__(self, trunk: Sequence[int]) -> None:
        self.tokens, self.depths = list(trunk), list(range(len(trunk)))
        self._trunk, self._parents = trunk, list(range(-1, len(trunk) - 1))
        self._children: dict[tuple[int, int], int] = {}

    def add(self, tokens: Sequence[int]) -> list[int]:
        """The node of each token."""
        path = list(range(_shared_length(self._trunk, tokens)))
        for token in tokens[len(path) :]:
            parent = path[-1] if path else -1
            node = self._children.setdefault((parent, token), len(self.tokens))
            if node == len(self.tokens):
                self.tokens.append(token)
                self.depths.append(len(path))
                self._parents.append(parent)
            path.append(node)
        return path

    def ancestors(self, start: int, stop: int) -> Any:
        """(stop − start, stop) flags: what each of those nodes may see, itself included."""
        seen = np.zeros((stop - start, stop), np.bool_)
        for row, node in zip(seen, range(start, stop), strict=True):
            while node >= len(self._trunk):
                row[node], node = True, self._parents[node]
            row[: node + 1] = True
        return seen


def _cache_name(model: Any) -> str:
    """transformers renamed the parameter within version 5."""
    return "cache" if "cache" in inspect.signature(model.forward).parameters else "past_key_values"


def _empty_cache(model: Any) -> Any:
    return require("transformers", "models").DynamicCache(config=model.config)


def _cut_to(cache: Any, length: int) -> None:
    if excess := cache.get_seq_length() - length:  # early in version 5, crop(0) empties it
        cache.crop(-excess)


def _shared_length(first: Sequence[int], second: Sequence[int]) -> int:
    differences = (i for i, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differences, min(len(first), len(second)))
