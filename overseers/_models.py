"""The one place where Hugging Face models are found and loaded."""

import functools
import json
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from cco._checks import quote
from cco._extras import require

ModelName = str | os.PathLike[str]

LOCAL_ONLY = {"local_files_only": True, "trust_remote_code": False}

_FILES = ["*.json", "*.txt", "*.model", "*.jinja", "model*.safetensors", "adapter*.safetensors"]
_LOADING = threading.Lock()
_SILENT_SECONDS = 10.0
_SMALL_MODEL_BYTES = 500 * 2**20  # up to here, float32 is quick enough, and its scores are exact


def load_language_model(name_or_folder: ModelName) -> tuple[Any, Any]:
    """A causal language model in eval mode, and its tokenizer. Callers share both: change neither.

    It takes a name on the hub, a model's folder or a LoRA adapter's folder. Only safetensors
    weights are read, and never a model's own code.
    """
    name, folder = os.fspath(name_or_folder), Path(name_or_folder).expanduser()
    with _LOADING:
        if name and folder.is_dir():
            return _shared(str(folder.resolve()), files_stamp(folder))
        return _shared(name, ())


@functools.lru_cache(maxsize=2)
def _shared(name: str, stamp: object) -> tuple[Any, Any]:
    """The stamp is part of the key, so that a folder that was trained again is read again."""
    return read_language_model(name)


def read_language_model(name_or_folder: ModelName) -> tuple[Any, Any]:
    """The same, but a copy of the caller's own, to train."""
    require("torch", "models")
    name, folder = os.fspath(name_or_folder), model_folder(name_or_folder)
    if not (folder / "adapter_config.json").is_file():
        return _read_whole(name, folder)
    if not (folder / "adapter_model.safetensors").is_file():
        raise ValueError(f"the adapter {name} must have safetensors weights")
    peft, base = require("peft", "train"), _base_of(folder)
    network, tokenizer = _read_whole(base, model_folder(base))
    if (folder / "tokenizer_config.json").is_file():
        tokenizer = read_tokenizer(name, folder, network.config)
    try:
        adapted = peft.PeftModel.from_pretrained(network, str(folder))
    except Exception as error:
        raise ValueError(f"the adapter {name} cannot be loaded onto {base}: {error}") from error
    if network.dtype.itemsize < 4:  # a merge would round most of a small update away
        return adapted.get_base_model().eval(), tokenizer
    return adapted.merge_and_unload().eval(), tokenizer


def _read_whole(name: str, folder: Path) -> tuple[Any, Any]:
    config = read_config(name, folder)
    tokenizer = read_tokenizer(name, folder, config)
    network = read_network("AutoModelForCausalLM", name, folder, config)
    # An adapter trained on it records this name, which must mean something on another machine.
    network.name_or_path = network.config.name_or_path = name
    return network, tokenizer


def _base_of(adapter: Path) -> str:
    path = adapter / "adapter_config.json"
    try:
        base = json.loads(path.read_bytes())["base_model_name_or_path"]
    except (ValueError, KeyError, TypeError, RecursionError):
        base = None
    if not isinstance(base, str) or not base:
        raise ValueError(f"{path} is damaged: it does not name its base_model_name_or_path")
    return base


def read_config(name: ModelName, folder: Path) -> Any:
    transformers = require("transformers", "models")
    if not (folder / "config.json").is_file() or not any(folder.glob("model*.safetensors")):
        raise ValueError(f"the model {name} must have a config.json and safetensors weights")
    try:
        return transformers.AutoConfig.from_pretrained(folder, **LOCAL_ONLY)
    except OSError as error:
        raise ValueError(f"the model {name} cannot be loaded: {error}") from error


def read_tokenizer(name: ModelName, folder: Path, config: Any, **options: Any) -> Any:
    loader = require("transformers", "models").AutoTokenizer
    tokenizer = loader.from_pretrained(folder, **options, **LOCAL_ONLY)
    # Without its files, an empty one is made.
    if len(tokenizer) < config.get_text_config().vocab_size / 2:
        raise ValueError(f"the model {name} lacks its tokenizer's files")
    return tokenizer


@contextmanager
def _bars_only_on_a_terminal() -> Iterator[None]:
    bars = require("transformers.utils.logging", "models")
    hidden = bars.is_progress_bar_enabled() and not sys.stderr.isatty()
    if hidden:
        bars.disable_progress_bar()
    try:
        yield
    finally:
        if hidden:
            bars.enable_progress_bar()


@_bars_only_on_a_terminal()
def read_network(kind: str, name: ModelName, folder: Path, config: Any) -> Any:
    """The weights, by transformers' class `kind`, in eval mode and on a GPU if there is one."""
    torch, loader = require("torch", "models"), getattr(require("transformers", "models"), kind)
    device = "cuda" if torch.cuda.is_available() else "mps" if torch.mps.is_available() else "cpu"
    try:
        network, loading = loader.from_pretrained(
            folder,
            config=config,
            dtype=_cpu_dtype(folder, config) if device == "cpu" else "auto",
            use_safetensors=True,
            output_loading_info=True,
            # A config.json can name code on the hub for these, which would be fetched and run.
            attn_implementation=None,
            experts_implementation=None,
            **LOCAL_ONLY,
        )
    except Exception as error:  # safetensors has errors of its own
        cause = str(error).partition("\n")[0]
        raise ValueError(f"the model {name} cannot be loaded: {cause}") from error
    if missing := sorted(loading["missing_keys"]):  # transformers would leave them random
        raise ValueError(f"the model {name} is of another kind: it lacks {quote(missing)}")
    return network.to(device).eval()


def _cpu_dtype(folder: Path, config: Any) -> Any:
    """bfloat16 for a large model that was saved so, if the CPU has instructions for it.

    Without them, half precision is far slower than float32.
    """
    torch = require("torch", "models")
    size = sum(path.stat().st_size for path in folder.glob("model*.safetensors"))
    if size > _SMALL_MODEL_BYTES and config.dtype == torch.bfloat16 and has_fast_bfloat16():
        return torch.bfloat16
    return torch.float32


def has_fast_bfloat16() -> bool:
    cpu = require("torch", "models").cpu
    # Older versions of torch cannot tell, and so keep float32.
    return hasattr(cpu, "get_capabilities") and bool(cpu.get_capabilities().get("avx512_bf16"))


@_bars_only_on_a_terminal()
def model_folder(name: ModelName) -> Path:
    """Download it here: transformers would ask a web service to convert other weights."""
    # The hub reads its variable once, on import, which may have happened already.
    require("huggingface_hub.constants", "models").HF_HUB_DISABLE_TELEMETRY = True
    if os.fspath(name) and (folder := Path(name).expanduser()).is_dir():
        return folder
    hub = require("huggingface_hub", "models")
    # A terminal gets progress bars. A log would otherwise show nothing for minutes.
    text = f"cco: downloading the model {quote(str(name))}, which only a first run waits for"
    notice = threading.Timer(_SILENT_SECONDS, print, [text], {"file": sys.stderr})
    try:
        if not sys.stderr.isatty():
            notice.start()
        return Path(hub.snapshot_download(os.fspath(name), allow_patterns=_FILES))
    except (OSError, ValueError) as error:
        raise ValueError(
            f"the model {quote(str(name))} is not a folder, and could not be downloaded: {error}"
        ) from error
    finally:
        notice.cancel()


def files_stamp(folder: Path) -> tuple[tuple[str, int, int], ...]:
    """Changes when a model's files do."""
    paths = sorted({path for pattern in _FILES for path in folder.glob(pattern)})
    return tuple((path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in paths)
