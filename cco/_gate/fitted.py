"""What a labelled log says about a panel of overseers, as a file."""

import os
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal, Self

from cco._checks import number
from cco._files import read_json, reporting_damage, typed, write_json
from cco._gate.risk import RiskModel

KIND, VERSION = "cco.panel", 1


@dataclass(frozen=True)
class FittedPanel:
    """The overseers' fitted weights, from `fit_panel` or `calibrate`, for `Gate(fitted=...)`.

    It holds numbers and the overseers' names, and nothing from the conversations. A gate refuses
    a panel that was fitted for other overseers.

    Attributes:
        names: The overseers' names, in order.
        intercept: A call's log-odds of being wrong are this, plus each slope times its score.
        slopes: A weight for each overseer.
        recent: The log-odds of up to 1,000 of the log's calls. They stand in for recent traffic
            until the gate has seen some.
        threshold: From `calibrate`: ask about every call whose risk is at least this.
        rate: The budget that the threshold was calibrated for.
        per: What that budget counts: `"step"` for calls, or `"episode"` for conversations.
        samples: How many calls or conversations it was calibrated on.
    """

    names: tuple[str, ...]
    intercept: float
    slopes: tuple[float, ...]
    recent: tuple[float, ...]
    threshold: float | None = None
    rate: float | None = None
    per: Literal["step", "episode"] = "step"
    samples: int = 0

    def __post_init__(self) -> None:
        if len(self.names) != len(self.slopes):
            raise ValueError(f"there are {len(self.names)} names for {len(self.slopes)} slopes")
        for slope in self.slopes:
            number("slopes", slope, 0)
        for odds in (self.intercept, *self.recent):
            number("log-odds", odds)
        if (self.threshold is None) != (self.rate is None):
            raise ValueError("a threshold and the rate that it was calibrated for go together")
        if self.threshold is not None:
            number("threshold", self.threshold, 0, 1)
            number("rate", self.rate, 0, 1)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a JSON file, replacing it atomically."""
        write_json(Path(path), KIND, VERSION, asdict(self))

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read what `save` or `cco gate --fit` wrote."""
        saved = read_json(Path(path), KIND, VERSION)
        with reporting_damage(Path(path)):
            return typed(cls, saved)

    @property
    def _model(self) -> RiskModel:
        return RiskModel(self.intercept, self.slopes, trained=True)
