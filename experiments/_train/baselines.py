"""Two simple predictors of an episode's outcome, which a trained model ought to beat."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.feature_extraction.text import HashingVectorizer, TfidfTransformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from cco.environments._text.rollouts import Rollout
from cco.experiments._train.confidence import table_of

_WORD_BUCKETS = 2**16


def baseline_tables(
    training: Sequence[Rollout], held_out: Sequence[Rollout]
) -> dict[str, pd.DataFrame]:
    """Logistic regressions on a step's number and on its words, fitted on `training` alone."""
    return {
        "depth": _fitted(training, held_out, _depths, FunctionTransformer()),
        "words": _fitted(training, held_out, _word_counts, TfidfTransformer(sublinear_tf=True)),
    }


def _fitted(
    training: Sequence[Rollout],
    held_out: Sequence[Rollout],
    features: Callable[[Sequence[Rollout]], Any],
    scaling: Any,
) -> pd.DataFrame:
    outcomes = [one.success for one in training for _ in one.steps]
    if len(set(outcomes)) == 1:
        return table_of(held_out, [float(outcomes[0]) for one in held_out for _ in one.steps])
    model = make_pipeline(scaling, LogisticRegression(max_iter=1000))
    model.fit(features(training), outcomes)
    return table_of(held_out, model.predict_proba(features(held_out))[:, 1])


def _depths(rollouts: Sequence[Rollout]) -> Any:
    return np.log1p([[depth] for one in rollouts for depth in range(len(one.steps))])


def _word_counts(rollouts: Sequence[Rollout]) -> Any:
    """A word counts apart in the action, which a long observation would otherwise drown."""
    counter = HashingVectorizer(n_features=_WORD_BUCKETS, alternate_sign=False, norm=None)
    steps = [step for one in rollouts for step in one.steps]
    return sparse.hstack([counter.transform(texts) for texts in zip(*steps, strict=True)], "csr")
