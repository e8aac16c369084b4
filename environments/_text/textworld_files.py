"""Generating, finding and checking the files of TextWorld games."""

import os
import tempfile
from pathlib import Path
from typing import Any

from cco._checks import quote
from cco._extras import require


def generated(ingredients: int, rooms: int, seed: int) -> Path:
    """The file of one cooking game, which is made unless it is in the user's cache."""
    textworld = require("textworld", "textworld")
    home = Path(os.environ.get("XDG_CACHE_HOME", ""))
    home = home if home.is_absolute() else Path.home() / ".cache"
    cache = home / "conformal-oversight" / f"textworld-{textworld.__version__}"
    folder = cache / f"ingredients{ingredients}-rooms{rooms}-seed{seed}"
    if not folder.is_dir():
        cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".", dir=cache) as scratch:
            draft = Path(scratch, "draft")
            options = textworld.GameOptions()
            options.seeds, options.path = seed, str(draft / "game.z8")
            settings: dict[str, Any] = {"recipe": ingredients, "take": ingredients, "go": rooms}
            settings |= {"cook": True, "cut": True, "recipe_seed": 0, "split": None}
            game = require("textworld.challenges", "textworld").cooking.make(settings, options)
            textworld.generator.compile_game(game, options)
            try:
                draft.rename(folder)  # a game is two files, which must appear together
            except OSError:
                if not folder.is_dir():  # otherwise another process has just made it
                    raise
    return folder / "game.z8"


def games_in(folder: Path) -> list[Path]:
    if not folder.is_dir():
        raise ValueError(f"data must be a folder of TextWorld games, got {quote(str(folder))}")
    paths = sorted(folder.rglob("*.z8"))
    if not paths:
        raise ValueError(f"{folder} holds no .z8 games: make them with TextWorld's tw-make")
    for path in paths:
        if not path.with_suffix(".json").is_file():
            raise ValueError(f"{path} lacks the .json file that TextWorld writes beside it")
    return paths


def check_story(path: Path) -> None:
    """Check the header's version, length and sum: the interpreter exits on a damaged file."""
    story = path.read_bytes()
    length, total = 8 * int.from_bytes(story[26:28]), int.from_bytes(story[28:30])
    whole = 64 < length <= len(story) and sum(story[64:length]) % 2**16 == total
    if not (whole and story[0] == 8):
        raise ValueError(f"{path} is damaged, or is not a .z8 game")
