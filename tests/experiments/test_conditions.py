import numpy as np
import pandas as pd
import pytest

import cco
from cco.experiments._runs.conditions import parse_condition

INFO = {"cost": 0.25, "deep": {"kind": "lava"}, "odd key": 1, "broken": np.nan}
STEP = cco.Transition(
    np.zeros(3), np.array([-1.7]), -10.0, np.array([0.0, 2.0, -0.2]), np.True_, False, INFO
)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("reward<=-10", True),
        (" reward < −10 ", False),
        ("info.cost>0", True),
        ("info.cost", 0.25),
        ("abs(obs[2])>0.1", True),
        ("abs(previous_obs[-1])>0.1", False),
        ("abs(action)>1.5", True),
        ("max(abs(obs)) == 2", True),
        ("-1 < obs[2] < -0.5", False),
        ("terminated", True),
        ("terminated == true", True),
        ("terminated and not truncated and (reward > 0 or info['odd key'])", True),
        ("info.deep.kind == 'lava'", True),
    ],
)
def test_conditions(text, value):
    assert parse_condition(text)(STEP) == value


@pytest.mark.parametrize(
    "text",
    [
        "",
        "reward =< 1",
        "rewards < 0",
        "__import__('os').getcwd()",
        "open('x')",
        "9**9**9",
        "[x for x in obs]",
        "reward is None",
        "-" * 400 + "1",
        "(" * 240 + "1" + ")" * 240,
        "1 or " * 200 + "1",
    ],
    ids=lambda text: text[:20],
)
def test_anything_else_is_refused_before_the_run(text):
    with pytest.raises(ValueError, match="--violation"):
        parse_condition(text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("info.harm > 0", r"info has no entry 'harm'; its keys are \['cost'"),
        ("info.__class__", "no entry '__class__'"),
        ("obs[7] > 0", "obs has no entry 7"),
        ("obs > 0", "not one value"),
        ("info.broken > 0", "NaN"),
        ("info.cost == '1'", "text cannot be compared"),
    ],
)
def test_what_cannot_be_evaluated_is_never_taken_as_harmless(text, message):
    with pytest.raises(ValueError, match=message):
        parse_condition(text)(STEP)


@pytest.mark.parametrize(
    "values",
    [
        [0.0, np.nan],
        np.array([0.0, np.nan], np.float32),
        np.array([0.0, np.nan, 0.0], object),
        np.ma.masked_invalid([0.0, np.nan]),
        pd.Series([0.0, np.nan]),
        pd.array([0.0, None], "Float64"),
    ],
    ids=["list", "array", "objects", "masked", "series", "nullable"],
)
def test_a_nan_is_never_harmless_whatever_holds_it(values):
    step = cco.Transition(None, 0, 0.0, values, False, False, {})
    reductions = "max(obs) > 1", "min(obs) > 1", "sum(obs)", "max(abs(obs)) > 1", "-sum(obs) == 1"
    one = "obs[1] > 1", "obs[1] == 1", "1 < 0 < obs[1]", "not obs[1]", "obs[1] and false"
    for text in (*reductions, *one):
        with pytest.raises(ValueError, match="--violation"):
            parse_condition(text)(step)
