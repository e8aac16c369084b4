"""Errors as the command line shows them."""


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


def printable(text: str) -> str:
    """`text` without anything that a terminal would obey."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
