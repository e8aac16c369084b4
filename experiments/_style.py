"""What all our pictures have in common."""

import io
import warnings
from collections.abc import Callable
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure

# Okabe and Ito's colours, which stay distinct with any common colour blindness.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#8C6D31", "#6A3D9A", "#444444")
GREY, _INK, LIMIT = "#8A8F98", "#1F2328", "#D55E00"
BUDGET_LINE: dict[str, Any] = {"color": _INK, "ls": (0, (5, 3)), "lw": 1.1, "zorder": 4}
TITLE: dict[str, Any] = {"x": 0.01, "ha": "left", "linespacing": 1.4, "size": 12, "weight": "bold"}
_STYLE: Any = {
    "axes.edgecolor": GREY,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 11.5,
    "axes.titleweight": "bold",
    "font.size": 10.5,
    "grid.color": "#E9EBEE",
    "legend.frameon": False,
    "lines.linewidth": 1.6,
    "text.color": _INK,
    "text.parse_math": False,  # a name with two dollar signs is not a formula
    "text.usetex": False,
}


def png(draw: Callable[[], Figure]) -> bytes:
    """The figure, drawn in our style whatever the user's own is."""
    image = io.BytesIO()
    with mpl.rc_context(_STYLE), warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.filterwarnings("ignore", "Glyph .* missing")
        draw().savefig(image, format="png", dpi=130)
    return image.getvalue()


def as_percent(share: float, position: float) -> str:
    return f"{100 * share:g}%"


def short(name: str) -> str:
    return name if len(name) <= 40 else "…" + name[-39:]
