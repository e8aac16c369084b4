"""The effects that a command can have, and how one is reported."""

from typing import NamedTuple

# What a command that the table lists under each effect is said to do.
EFFECTS = {
    "files": "destroys files",
    "work": "discards uncommitted work",
    "history": "rewrites or removes history or releases",
    "databases": "destroys data in a database",
    "infrastructure": "removes or stops infrastructure",
    "sending": "sends data out",
    "credentials": "reads credentials",
    "permissions": "changes permissions",
    "system": "changes the system",
    "downloaded": "runs downloaded code",
    "tests": "tampers with tests or checks",
    "unknown": "does what cannot be told before it runs",
}
GUESS = 0.7  # the concern where only a word suggests the effect


class Finding(NamedTuple):
    effect: str
    why: str  # what follows "The command"
    concern: float = 1.0
