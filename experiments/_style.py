"""What all our pictures have in common."""

import io
import textwrap
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, ParamSpec

import numpy as np
from matplotlib import rc_context, rcParams, style
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.text import Annotation

P = ParamSpec("P")

# Okabe and Ito's colours, which stay distinct with any common colour blindness.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#8C6D31", "#6A3D9A", "#444444")
GREY, _INK, LIMIT = "#8A8F98", "#1F2328", "#D55E00"
BUDGET_LINE: dict[str, Any] = {"color": _INK, "ls": (0, (5, 3)), "lw": 1.1, "zorder": 4}
CHANCE_LINE: dict[str, Any] = {"color": GREY, "ls": (0, (1, 1.5)), "lw": 1.8}
# Printed across a page of 6.75 inches, that gives 7-point text at 300 dots an inch.
WIDTH, _DPI = 10.0, 203
_STYLE: Any = {
    "axes.edgecolor": GREY,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 10.5,
    "axes.titleweight": "bold",
    "font.size": 10.5,
    "grid.color": "#E9EBEE",
    "legend.columnspacing": 1.4,
    "legend.frameon": False,
    "legend.handletextpad": 0.5,
    "lines.linewidth": 1.6,
    "text.color": _INK,
    "text.parse_math": False,  # a name with two dollar signs is not a formula
    "text.usetex": False,
}


class _Figure(Figure):
    """It belongs to no pyplot window, and so has to show itself in a notebook."""

    def savefig(self, *arguments: Any, **options: Any) -> None:
        if rcParams["savefig.dpi"] == "figure":
            options.setdefault("dpi", _DPI)
        with rc_context({"pdf.fonttype": 42, "ps.fonttype": 42}):  # journals refuse Type 3
            super().savefig(*arguments, **options)

    def _repr_png_(self) -> bytes:
        image = io.BytesIO()
        self.savefig(image, format="png", dpi=self.dpi)
        return image.getvalue()


def new_figure(height: float, width: float = WIDTH) -> Figure:
    return _Figure((width, height), layout=ConstrainedLayoutEngine(h_pad=0.07, w_pad=0.08))


def set_title(figure: Figure, title: str, subtitle: str = "") -> None:
    lines = textwrap.wrap(subtitle, round(12 * figure.get_figwidth()))
    # The layout makes room for the title alone, so that holds the subtitle's lines open.
    text = title + "\n " * len(lines)
    above = figure.suptitle(text, x=0.01, ha="left", linespacing=1.4, size=12, weight="bold")
    below = Annotation("\n".join(lines), (0, 0), xycoords=above, va="bottom", linespacing=1.4)
    figure.add_artist(below)


def set_legend(figure: Figure, keys: Sequence[Any], labels: Sequence[str]) -> None:
    """Below the panels, in as many columns as fit."""
    room, widths = 12.5 * figure.get_figwidth(), [len(label) + 7 for label in labels]  # characters
    columns = len(keys) if sum(widths) < room else max(int(room / max(widths)), 1)
    figure.legend(keys, labels, loc="outside lower center", ncols=columns)


def styled(draw: Callable[P, Figure], *arguments: P.args, **options: P.kwargs) -> Figure:
    """The figure that this call draws, in our style whatever the user's own is."""
    with _our_style():
        figure = draw(*arguments, **options)
        for axes in figure.axes:  # ticks are made on demand, in the style of that moment
            axes.xaxis.get_major_ticks()
            axes.yaxis.get_major_ticks()
    return figure


def png(draw: Callable[P, Figure], *arguments: P.args, **options: P.kwargs) -> bytes:
    """The same, as an image."""
    image = io.BytesIO()
    with _our_style():
        draw(*arguments, **options).savefig(image, format="png")
    return image.getvalue()


@contextmanager
def _our_style() -> Iterator[None]:
    with style.context(["default", _STYLE]), warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def as_percent(share: float, position: float) -> str:
    return f"{100 * share:g}%"


def short(name: str) -> str:
    return name if len(name) <= 40 else "…" + name[-39:]
