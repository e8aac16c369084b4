"""Packages that come only with an extra."""

from importlib import import_module
from typing import Any


def require(module: str, extra: str) -> Any:
    """The module, or an error that says how to install the extra that brings it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise ModuleNotFoundError(
            f"this needs conformal-oversight's extra [{extra}]: {error}. "
            f'To install it, run `pip install ".[{extra}]"` in your clone of the repository'
        ) from error
