"""Short keys for values of any length. Stored files hold them, so they must never change."""

import hashlib
import json
from typing import Any

_canonical = json.JSONEncoder(sort_keys=True).encode


def digest(*parts: Any) -> str:
    """The parts are JSON values."""
    return hashlib.blake2b(_canonical(parts).encode(), digest_size=16).hexdigest()
