"""Errors as the command line shows them."""

from cco._checks import printable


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
