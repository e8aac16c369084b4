"""Packages that come only with an extra."""

from importlib import import_module
from typing import Any


def require(module: str, extra: str) -> Any:
    """The module, or an error that names the extra that brings it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise ModuleNotFoundError(
            f"this needs conformal-oversight's extra [{extra}]: {error}"
        ) from error
