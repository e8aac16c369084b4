"""A LoRA adapter on a language model's upper layers, and the updates that train it."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from cco._checks import quote, whole_number
from cco._extras import require
from cco._files import write_bytes
from cco.overseers._models import has_fast_bfloat16, read_language_model

WEIGHTS, CONFIG = "adapter_model.safetensors", "adapter_config.json"
RANK = 16
MAX_CACHE_BYTES = 2 * 2**30

Tokens = tuple[int, ...]

_BATCH_TOKENS = 1024
_WARM_UP = 0.1  # of the updates


class Adapter:
    """A copy of a model whose last `layers` layers learn.

    The layers below never change, so what they make of a text is worked out once and kept. Every
    later epoch, evaluation and control then costs only the upper layers.

    With `layers=0`, only the last layer's MLP learns. It looks at one position at a time, so after
    the first reading a text costs no more than its last token.
    """

    def __init__(self, model: str, layers: int, seed: int) -> None:
        self._torch, self._peft = require("torch", "train"), require("peft", "train")
        whole_number("layers", layers, 0)
        folder = Path(model).expanduser()
        if (folder / CONFIG).exists():
            raise ValueError(f"{model} is itself an adapter; train the model that it adapts")
        self._model, self.tokenizer = read_language_model(model)
        self._base = str(folder.resolve()) if folder.is_dir() else model
        self.device = self._model.device
        prefix, stack = self._layers(model)
        only_mlp = layers == 0 and hasattr(stack[-1], "mlp")  # or else the whole last layer
        self.layers = min(max(layers, 1), len(stack))
        first = len(stack) - self.layers
        self._frozen = list(stack[:first])
        self._attention: Any = getattr(stack[-1], "self_attn", None) if only_mlp else None
        linear = self._torch.nn.Linear | require("transformers.pytorch_utils", "train").Conv1D
        targets = [
            f"{prefix}.{index}.{name}"
            for index in range(first, len(stack))
            for name, module in stack[index].named_modules()
            if isinstance(module, linear) and (name.startswith("mlp.") or not only_mlp)
        ]
        self._torch.manual_seed(seed)
        config = self._peft.LoraConfig(
            r=RANK, lora_alpha=2 * RANK, target_modules=targets, task_type="CAUSAL_LM"
        )
        self._adapted = self._peft.get_peft_model(self._model, config).eval()
        self._learning = [p for p in self._adapted.parameters() if p.requires_grad]
        self._untrained = [p.detach().clone() for p in self._learning]
        self._kept: dict[Tokens, Any] = {}
        self._room = MAX_CACHE_BYTES
        self._ends: dict[Tokens, Any] = {}
        self._in_bfloat16 = False
        if not self._shortcuts_are_exact():
            self._attention = None
            if not self._shortcuts_are_exact():
                self._frozen = []
        # The frozen layers are most of the work, and need no precision for gradients.
        self._in_bfloat16 = self.device.type == "cpu" and has_fast_bfloat16()

    @property
    def reads_only_ends(self) -> bool:
        """Whether a text's length no longer matters, once it has been read."""
        return self._attention is not None

    def start(self, updates: int, learning_rate: float) -> None:
        """Go back to the untrained model, and plan this many updates."""
        for parameter, untrained in zip(self._learning, self._untrained, strict=True):
            parameter.data.copy_(untrained)
        optim, rising = self._torch.optim, max(1.0, _WARM_UP * updates)
        self._optimizer = optim.AdamW(self._learning, learning_rate, (0.9, 0.99), weight_decay=0)
        self._schedule = optim.lr_scheduler.LambdaLR(
            self._optimizer, lambda done: min((done + 1) / rising, 1 - done / updates)
        )

    def update(self) -> None:
        """Follow the gradients that have been gathered since the last update."""
        if not self._torch.nn.utils.clip_grad_norm_(self._learning, 1.0).isfinite():
            raise ValueError("the training diverged; lower the learning rate")
        self._optimizer.step()
        self._optimizer.zero_grad()
        self._schedule.step()

    def logits(
        self,
        texts: Sequence[Tokens],
        last: Sequence[int] | None = None,
        among: Sequence[int] | None = None,
    ) -> Any:
        """(Σ last, vocabulary) the logits at each text's last positions, by default one.

        A text that is a prefix of another costs nothing more. `among` picks a few tokens out of
        the vocabulary, which saves most of the work of the model's head.
        """
        with ExitStack() as changes:
            head = self._model.get_output_embeddings()
            if among is not None:
                bias = None if head.bias is None else head.bias[among]
                few = partial(
                    self._torch.nn.functional.linear, weight=head.weight[among], bias=bias
                )
                changes.enter_context(_replacing_forward([head], few))
            if self._attention is not None and last is None:
                ids = self._skip_to_last_mlp(texts, changes)
            else:
                ids, places = self._skip_frozen(texts, last, changes)
                wanted = head.register_forward_pre_hook(lambda _, inputs: inputs[0][places][None])
                changes.enter_context(wanted)
            return self._adapted(input_ids=ids, use_cache=False).logits[0].float()

    def save(self, folder: Path) -> None:
        """PEFT's two files, each written whole or not at all."""
        state = self._peft.get_peft_model_state_dict(self._adapted, save_embedding_layers=False)
        tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in state.items()}
        config = self._adapted.active_peft_config.to_dict()
        config |= {"base_model_name_or_path": self._base, "inference_mode": True}
        write_bytes(
            folder / WEIGHTS, require("safetensors.torch", "train").save(tensors, {"format": "pt"})
        )
        write_bytes(folder / CONFIG, json.dumps(config, indent=1, default=sorted).encode())

    def _layers(self, name: str) -> tuple[str, Any]:
        count = self._model.config.get_text_config().num_hidden_layers
        for prefix, module in self._model.named_modules():
            if isinstance(module, self._torch.nn.ModuleList) and len(module) == count:
                return prefix, module
        raise ValueError(f"cannot find the layers of the model {quote(name)}")

    def _padded(self, rows: list[Any]) -> Any:
        """On the right, where a causal model never looks, so that no mask is needed."""
        return self._torch.nn.utils.rnn.pad_sequence(rows, batch_first=True).to(self.device)

    def _skip_frozen(
        self, texts: Sequence[Tokens], last: Sequence[int] | None, changes: ExitStack
    ) -> tuple[Any, tuple[Any, ...]]:
        """The batch to read, and the rows and columns in it of the texts' last positions."""
        families = by_prefix(texts)
        row_of = {text: row for row, family in enumerate(families.values()) for text in family}
        places = [
            (row_of[text], column)
            for text, count in zip(texts, last or [1] * len(texts), strict=True)
            for column in range(len(text) - count, len(text))
        ]
        if self._frozen:
            keep = self._attention is None or last is not None  # or else only the ends are kept
            hidden = self._padded(self._from_frozen(list(families), keep))
            changes.enter_context(_replacing_forward(self._frozen, lambda *_, **__: hidden))
        ids = self._padded([self._torch.tensor(text) for text in families])
        return ids, tuple(self._torch.tensor(places, device=self.device).T)

    def _skip_to_last_mlp(self, texts: Sequence[Tokens], changes: ExitStack) -> Any:
        """Pass the texts' last positions off as one sequence, whose attention is already known."""
        for batch in prefix_batches([text for text in texts if text not in self._ends]):
            self._ends.update(zip(batch, self._read_ends(batch), strict=True))
        ends = self._torch.stack([self._ends[text] for text in texts], 1).to(self.device)
        below, attended = ends[:, None]
        changes.enter_context(_replacing_forward(self._frozen, lambda *_, **__: below))
        changes.enter_context(
            _replacing_forward([self._attention], lambda *_, **__: (attended, None))
        )
        return self._torch.tensor([[text[-1] for text in texts]], device=self.device)

    def _read_ends(self, texts: list[Tokens]) -> Any:
        """(texts, 2, width) the last layer's input and its attention's output, at each end."""
        below = []
        with ExitStack() as changes:
            ids, places = self._skip_frozen(texts, None, changes)
            with self._frozen[-1].register_forward_hook(lambda *call: below.append(call[-1])):
                attended = self._output_of(self._attention, ids)[0]
        return self._torch.stack([below[0][places], attended[places]], 1).cpu()

    def _from_frozen(self, texts: Sequence[Tokens], keep: bool) -> list[Any]:
        new = {}
        for batch in batches([text for text in dict.fromkeys(texts) if text not in self._kept]):
            for text, row in zip(batch, self._run_frozen(batch), strict=True):
                new[text] = hidden = row[: len(text)].to("cpu", copy=True)
                if keep and hidden.nbytes <= self._room:
                    self._kept[text] = hidden
                    self._room -= hidden.nbytes
        return [new[text] if text in new else self._kept[text] for text in texts]

    def _run_frozen(self, texts: list[Tokens]) -> Any:
        ids = self._padded([self._torch.tensor(text) for text in texts])
        with self._torch.autocast("cpu", self._torch.bfloat16, self._in_bfloat16):
            return self._output_of(self._frozen[-1], ids)

    def _output_of(self, module: Any, ids: Any) -> Any:
        """Run the model only as far as this module."""
        outputs = []

        def stop(module: Any, inputs: Any, output: Any) -> None:
            outputs.append(output)
            raise _FarEnoughError

        with self._torch.no_grad(), module.register_forward_hook(stop), suppress(_FarEnoughError):
            self._adapted(input_ids=ids, use_cache=False)
        return outputs[0]

    def _shortcuts_are_exact(self) -> bool:
        """They are not where, for example, a layer hands the next more than its hidden states."""
        text = tuple(self.tokenizer.encode("One, two"))
        with self._torch.no_grad():
            ids = self._padded([self._torch.tensor(text)])
            plain = self._adapted(input_ids=ids, use_cache=False).logits[0, -1].float()
            try:
                return bool(self._torch.allclose(self.logits([text])[0], plain, 0.02, 0.02))
            except (AttributeError, IndexError, KeyError, RuntimeError, TypeError, ValueError):
                return False


def by_prefix(texts: Sequence[Tokens]) -> dict[Tokens, list[Tokens]]:
    """The fewest texts that must be read, each with the given texts that are prefixes of it.

    >>> by_prefix([(1,), (1, 2), (3,)])
    {(3,): [(3,)], (1, 2): [(1, 2), (1,)]}
    """
    families: dict[Tokens, list[Tokens]] = {}
    longest = None
    for text in sorted(set(texts), reverse=True):  # a prefix comes right after its extensions
        if longest is None or longest[: len(text)] != text:
            longest = text
        families.setdefault(longest, []).append(text)
    return families


def prefix_batches(texts: Sequence[Tokens]) -> list[list[Tokens]]:
    """Each distinct text once, in the batch of the longer text that it is a prefix of."""
    families = by_prefix(texts)
    return [[one for text in batch for one in families[text]] for batch in batches(list(families))]


def batches(texts: Sequence[Tokens]) -> Iterator[list[Tokens]]:
    """Texts of like length together, so that little is padding and memory stays bounded."""
    batch: list[Tokens] = []
    for text in sorted(texts, key=len):
        if batch and (
            len(text) * (len(batch) + 1) > _BATCH_TOKENS or len(text) > 1.2 * len(batch[0])
        ):
            yield batch
            batch = []
        batch.append(text)
    if batch:
        yield batch


@contextmanager
def _replacing_forward(modules: Sequence[Any], forward: Callable[..., Any]) -> Iterator[None]:
    for module in modules:
        module.forward = forward
    try:
        yield
    finally:
        for module in modules:
            del module.forward


class _FarEnoughError(Exception):
    """Ends a forward pass early."""
