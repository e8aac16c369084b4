"""Fallback policies, for environments in which no single action is harmless."""

from typing import Any


def balance_pole(observation: Any) -> int:
    """CartPole: push the cart under the pole, and gently back towards the middle.

    >>> balance_pole([0.0, 0.0, 0.1, 0.0])  # leaning right, so push right
    1
    """
    position, speed, angle, spin = observation
    return int(angle + 0.2 * spin + 0.01 * position + 0.02 * speed > 0)
