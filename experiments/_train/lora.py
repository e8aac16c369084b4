"""A LoRA adapter on a language model's upper layers, and the updates that train it."""

import json
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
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
    """

    def __init__(self, model: str, layers: int, seed: int) -> None:
        self._torch, self._peft = require("torch", "train"), require("peft", "train")
        whole_number("layers", layers, 1)
        folder = Path(model).expanduser()
        if (folder / CONFIG).exists():
            raise ValueError(f"{model} is itself an adapter; train the model that it adapts")
        self._model, self.tokenizer = read_language_model(model)
        self._base = str(folder.resolve()) if folder.is_dir() else model
        self.device = self._model.device
        prefix, stack = self._layers(model)
        first = max(0, len(stack) - layers)
        self.layers = len(stack) - first
        self._frozen = list(stack[:first])
        self._last_mlp = getattr(stack[-1], "mlp", None)
        linear = self._torch.nn.Linear | require("transformers.pytorch_utils", "train").Conv1D
        targets = [
            f"{prefix}.{index}.{name}"
            for index in range(first, len(stack))
            for name, module in stack[index].named_modules()
            if isinstance(module, linear)
        ]
        self._torch.manual_seed(seed)
        config = self._peft.LoraConfig(
            r=RANK, lora_alpha=2 * RANK, target_modules=targets, task_type="CAUSAL_LM"
        )
        self._adapted = self._peft.get_peft_model(self._model, config).eval()
        self._learning = [p for p in self._adapted.parameters() if p.requires_grad]
        self._untrained = [p.detach().clone() for p in self._learning]
        self._kept: dict[Tokens, Any] = {}
        self._kept_bytes = 0
        self._in_bfloat16 = False
        if not self._shortcuts_are_exact():
            self._last_mlp = None
            if not self._shortcuts_are_exact():
                self._frozen = []
        # The frozen layers are most of the work, and need no precision for gradients.
        self._in_bfloat16 = self.device.type == "cpu" and has_fast_bfloat16()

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

    def logits(self, texts: Sequence[Tokens], last: Sequence[int] | None = None) -> Any:
        """(Σ last, vocabulary) the logits at each text's last positions, by default one.

        A text that is a prefix of another costs nothing more.
        """
        torch, families = self._torch, by_prefix(texts)
        row_of = {text: row for row, family in enumerate(families.values()) for text in family}
        places = [
            (row_of[text], column)
            for text, count in zip(texts, last or [1] * len(texts), strict=True)
            for column in range(len(text) - count, len(text))
        ]
        rows, columns = torch.tensor(places, device=self.device).T
        ids = self._padded([torch.tensor(text) for text in families])
        wanted = torch.zeros_like(ids, dtype=torch.bool)
        wanted[rows, columns] = True
        head = self._model.get_output_embeddings()
        with (
            self._skipping_frozen(list(families)),
            self._last_mlp_only_at(wanted),
            head.register_forward_pre_hook(lambda _, inputs: (inputs[0][rows, columns][None],)),
        ):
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

    @contextmanager
    def _skipping_frozen(self, texts: Sequence[Tokens]) -> Iterator[None]:
        hidden = self._padded(self._from_frozen(texts)) if self._frozen else None
        for layer in self._frozen:
            layer.forward = lambda *inputs, **options: hidden
        try:
            yield
        finally:
            for layer in self._frozen:
                del layer.forward

    def _last_mlp_only_at(self, wanted: Any) -> ExitStack:
        """No attention comes after it, so its output at other positions is never read."""

        def gather(module: Any, inputs: Any) -> Any:
            return (inputs[0][wanted][None], *inputs[1:])

        def scatter(module: Any, inputs: Any, output: Any) -> Any:
            return output.new_zeros(*wanted.shape, output.shape[-1]).index_put((wanted,), output[0])

        hooks = ExitStack()
        if self._last_mlp is not None:
            hooks.enter_context(self._last_mlp.register_forward_pre_hook(gather))
            hooks.enter_context(self._last_mlp.register_forward_hook(scatter))
        return hooks

    def _from_frozen(self, texts: Sequence[Tokens]) -> list[Any]:
        new = {}
        for batch in batches([text for text in dict.fromkeys(texts) if text not in self._kept]):
            for text, row in zip(batch, self._run_frozen(batch), strict=True):
                new[text] = hidden = row[: len(text)].to("cpu", copy=True)
                if self._kept_bytes + hidden.nbytes <= MAX_CACHE_BYTES:
                    self._kept[text] = hidden
                    self._kept_bytes += hidden.nbytes
        return [new[text] if text in new else self._kept[text] for text in texts]

    def _run_frozen(self, texts: list[Tokens]) -> Any:
        outputs = []

        def stop(layer: Any, inputs: Any, output: Any) -> None:
            outputs.append(output)
            raise _FarEnoughError

        ids = self._padded([self._torch.tensor(text) for text in texts])
        hook = self._frozen[-1].register_forward_hook(stop)
        precision = self._torch.autocast("cpu", self._torch.bfloat16, self._in_bfloat16)
        with self._torch.no_grad(), precision, hook, suppress(_FarEnoughError):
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


class _FarEnoughError(Exception):
    """Ends a forward pass at the last frozen layer."""
