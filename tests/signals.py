"""Rollouts in which the truth about the confidence is known."""

import numpy as np
import pandas as pd
from scipy.special import expit


def rollouts(kind="good", tasks=60, attempts=6, seed=0):
    """Tasks differ in difficulty, failures take longer, and every task reuses the episode names."""
    random = np.random.default_rng(seed)
    task = np.repeat(np.arange(tasks), attempts)
    ease = random.normal(0, 1.5, tasks)[task]
    won = random.random(len(task)) < expit(ease)
    length = random.integers(3, 9, len(task)) + ~won * random.integers(0, 9, len(task))
    episode = np.repeat(np.arange(len(task)), length)
    step = np.concatenate([np.arange(count) for count in length])
    ease, won, noise = ease[episode], won[episode], random.normal(size=len(step))
    good = expit(ease + 1.2 * (1.2 * (won - 0.5) + noise))
    confidence = {
        "good": good,
        "good and fading": good * 0.97**step,
        "late": expit((step > 2) * 3 * (won - 0.5) + noise),
        "saturated": random.choice([0.9, 0.95, 0.99, 1.0], len(step)),
        "constant": np.full(len(step), 0.9),
        "inverted": 1 - good,
        "falling": 0.9 - 0.05 * step,
        "rising": expit(step / 3 - 1 + 0.2 * noise),
        "progress": 1 / length[episode] + 0.02 * (length[episode] - step),
        "task": expit(ease),
        "noisy task": expit(ease + 0.3 * noise),
        "fading task": expit(ease - 0.1 * step),
        "noise": expit(noise),
    }[kind]
    names = {"task": task[episode], "episode": episode % attempts}
    return pd.DataFrame({**names, "step": step, "confidence": confidence, "success": won})
