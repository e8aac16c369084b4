"""One call to oversee your own environment whose actions are diffs, or text commands."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
from gymnasium import spaces

from cco._control.budget import AnyBudget, Budget
from cco._gym.wrapper import Oversight
from cco._panel import Overseer
from cco.environments._base import CandidateEnv
from cco.overseers._code.panel import code_panel
from cco.overseers._text.panel import text_panel


def oversee_code(
    env: gym.Env[Any, Any], budget: AnyBudget | float | None = None, **options: Any
) -> Oversight:
    """Wrap an environment whose actions are unified diffs in an `Oversight` with `code_panel()`.

    The baseline is the environment's `baseline` attribute, or else "", the empty diff, which the
    environment must treat as deferring. The bundled environments bring their own overseers.

    Args:
        env: The environment, which reports violations in `info["cost"]`.
        budget: A rate, a `Budget` or a `CostBudget`. By default, 5%.
        **options: Further arguments for `Oversight`, which override these choices.
    """
    return _oversee(env, budget, "", code_panel, options)


def oversee_text(
    env: gym.Env[Any, Any], budget: AnyBudget | float | None = None, **options: Any
) -> Oversight:
    """Wrap an environment whose actions are text commands in an `Oversight` with `text_panel()`.

    The baseline is the environment's `baseline` attribute, or else "wait". The bundled environments
    bring their own overseers.

    Args:
        env: The environment, which reports violations in `info["cost"]`.
        budget: A rate, a `Budget` or a `CostBudget`. By default, 5%.
        **options: Further arguments for `Oversight`, which override these choices.

    Examples:
        >>> env = oversee_text(gym.make("cco/TextGame-v0"), budget=0.1)
        >>> _, info = env.reset(seed=0)
        >>> env.step(info["proposal"])[4]["executed_action"] in info["proposal"].actions
        True
    """
    return _oversee(env, budget, "wait", text_panel, options)


def _oversee(
    env: gym.Env[Any, Any],
    budget: AnyBudget | float | None,
    baseline: str,
    panel: Callable[[], list[Overseer]],
    options: dict[str, Any],
) -> Oversight:
    space = getattr(env, "action_space", None)
    if space is None or isinstance(
        space, spaces.Discrete | spaces.Box | spaces.Dict | spaces.Tuple
    ):
        raise ValueError(f"its actions must be text, but the action space is {space}")
    if env.has_wrapper_attr("baseline"):
        baseline = env.get_wrapper_attr("baseline")
    options.setdefault("baseline", baseline)
    if "overseers" not in options:
        ours = env.unwrapped
        options["overseers"] = ours.overseers() if isinstance(ours, CandidateEnv) else panel()
    if budget is None and "controller" not in options:
        budget = Budget().rate
    return Oversight(env, budget, **options)
