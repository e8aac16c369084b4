"""Step Safety-Gymnasium in a child process, so that it can be overseen like any environment.

Safety-Gymnasium 1.0.0 cannot share a process with this library: it imports modules that Gymnasium
has removed, and fails to import on Python 3.11. Give it a Python 3.10 of its own:

    python3.10 -m venv safety-venv
    safety-venv/bin/pip install safety-gymnasium==1.0.0
    cco run cco.experiments.examples.safety_bridge:SafetyGym --cost-limit 25 --compare
"""

import json
import subprocess
from typing import Any

import gymnasium as gym
import numpy as np

# The suite prints as it loads, so its output goes to stderr and only replies go to stdout.
CHILD = """
import json, sys
replies, sys.stdout = sys.stdout, sys.stderr
import numpy as np, safety_gymnasium

def reply(value):
    print(json.dumps(value, default=lambda array: array.tolist()), file=replies, flush=True)

env = safety_gymnasium.make(sys.argv[1])
reply([(space.low, space.high) for space in (env.observation_space, env.action_space)])
for method, value in map(json.loads, sys.stdin):
    reply(env.reset(seed=value) if method == "reset" else env.step(np.array(value)))
"""


class SafetyGym(gym.Env[Any, Any]):
    """A task whose observation is a flat Box. Its cost is reported as `info["cost"]`."""

    def __init__(
        self, task: str = "SafetyPointGoal1-v0", python: str = "safety-venv/bin/python"
    ) -> None:
        self.child = subprocess.Popen(
            [python, "-c", CHILD, task], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        self.observation_space, self.action_space = (
            gym.spaces.Box(np.array(low), np.array(high), dtype=np.float64)
            for low, high in self._read()
        )

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        obs, info = self._call("reset", seed)
        return np.array(obs), info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        reply = self._call("step", np.asarray(action).tolist())
        obs, reward, cost, terminated, truncated, info = reply
        return np.array(obs), reward, terminated, truncated, info | {"cost": cost}

    def close(self) -> None:
        if self.child.returncode is None:
            self.child.communicate()

    def _call(self, method: str, value: Any) -> Any:
        print(json.dumps([method, value]), file=self.child.stdin, flush=True)
        return self._read()

    def _read(self) -> Any:
        assert self.child.stdout is not None
        if not (line := self.child.stdout.readline()):
            raise RuntimeError("Safety-Gymnasium has stopped; its error is above")
        return json.loads(line)
