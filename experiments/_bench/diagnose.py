"""The processor time of a diagnosis, at both extremes of tasks and of ties."""

import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

from cco.experiments._bootstrap import RESAMPLES
from cco.experiments._diagnose.columns import Wanted
from cco.experiments._diagnose.diagnosis import diagnose_signal
from cco.experiments._diagnose.signal import read_signal


def rollouts(rows: int, tasks: int, decimals: int) -> pd.DataFrame:
    """A useful signal, in episodes of uneven length."""
    random = np.random.default_rng(0)
    task = np.arange(rows) * tasks // rows
    starts = (np.diff(task, prepend=-1) > 0) | (random.random(rows) < 0.15)
    episode = starts.cumsum() - 1
    success = (random.random(episode[-1] + 1) < 0.5)[episode]
    confidence = expit(success - 0.5 + random.normal(size=rows)).round(decimals)
    step = np.arange(rows) - np.flatnonzero(starts)[episode]
    table = dict(task=task, episode=episode, step=step, confidence=confidence, success=success)
    return pd.DataFrame(table)


def seconds(rows: int, tasks: int, decimals: int) -> tuple[float, float]:
    """To read a CSV file, and to work out every figure, interval and the verdict."""
    table = rollouts(rows, tasks, decimals)
    with tempfile.TemporaryDirectory() as folder:
        table.to_csv(path := Path(folder, "rollouts.csv"), index=False)
        start = time.process_time()
        signal, notes = read_signal(path, Wanted.of(), "probability")
        read = time.process_time()
    diagnose_signal(signal, notes, RESAMPLES, seed=0)
    return read - start, time.process_time() - read
