"""Errors as the command line shows them."""

from cco._checks import printable


def wraps_an_interrupt(error: BaseException | None) -> bool:
    """Ctrl-C in compiled code that returns several arrays comes out of numba as a SystemError."""
    while isinstance(error, SystemError):
        error = error.__cause__
    return isinstance(error, KeyboardInterrupt)


def describe(error: BaseException) -> str:
    """One line that names the cause."""
    if isinstance(error, KeyboardInterrupt):
        return "interrupted"
    if hasattr(error, "format_message"):  # a usage error; typer keeps their classes private
        text = error.format_message()
    elif type(error) is ValueError or type(error).__module__.startswith("cco."):
        text = str(error)
    else:
        text = f"{type(error).__name__}: {error}"
    for note in getattr(error, "__notes__", ()):
        text = f"{text.removesuffix('.')}. {note}"
    return printable(" ".join(text.split()))
