"""The logs that `benchmarks.offline` learns from. Each is made on first use, and kept in a folder that git ignores."""

import copy
from collections.abc import Callable
from pathlib import Path
from typing import Any

import filelock
import gymnasium as gym
import numpy as np
import torch as th

from benchmarks import store
from benchmarks.locomotion import TD3_AT_1M
from benchmarks.tasks import mean_return
from sb3_actor_expert import ActorExpert
from sb3_actor_expert.common.data.validation import KEYS

FOLDER = store.ROOT / "logs" / "datasets"
N_ROWS, SEED = 100_000, 1000
#: Of each evaluation
N_EPISODES = 10
#: The policy that is being trained is looked at this often
SNAPSHOT_INTERVAL = 2000

Controller = Callable[[np.ndarray], np.ndarray]


def roll_out(
    controller: Controller, env: gym.Env, n_rows: float, n_episodes: float = np.inf
) -> tuple[list[tuple], list[float]]:
    """Whole episodes until there are enough rows or enough of them, and their returns."""
    rows, returns = [], []
    while len(rows) < n_rows and len(returns) < n_episodes:
        obs, is_over, first = env.reset(seed=SEED + len(returns))[0], False, len(rows)
        getattr(controller, "reset", lambda: None)()
        while not is_over:
            action = controller(obs)
            next_obs, reward, terminated, truncated, _ = env.step(action)
            rows.append((obs, action, reward, next_obs, terminated, truncated))
            obs, is_over = next_obs, terminated or truncated
        returns.append(sum(row[2] for row in rows[first:]))
    return rows, returns


def acting(policy: Any, deterministic: bool) -> Controller:
    return lambda obs: policy.predict(obs, deterministic=deterministic)[0]


def train_halfway(env: str) -> list[Any]:
    """Snapshots of a run, up to the first whose exploring policy has half of TD3's published return at a million steps."""
    model, snapshots = ActorExpert("MlpPolicy", gym.make(env), seed=SEED, device="cpu"), []

    def goes_on(*_: Any) -> bool:
        if model.num_timesteps % SNAPSHOT_INTERVAL:
            return True
        snapshots.append(copy.deepcopy(model.policy))
        return mean_return(acting(model, False), gym.make(env), 3) < TD3_AT_1M[env] / 2

    model.learn(N_ROWS, goes_on)
    return snapshots


class PIController:
    """For the reactor, whose concentration falls as the coolant warms. It has no dither."""

    GAIN, INTEGRAL_GAIN = 40.0, 3.0

    def reset(self) -> None:
        self.integral = 0.0

    def __call__(self, obs: np.ndarray) -> np.ndarray:
        error = obs[0] - obs[2]
        self.integral = np.clip(self.integral + self.INTEGRAL_GAIN * error, -1, 1)
        return np.float32([self.GAIN * error + self.integral]).clip(-1, 1)


CONTROLLERS = {
    "Reactor-v0": ("PI controller", PIController(), 125),
    "MountainCarContinuous-v0": ("10 demonstrations", lambda obs: np.float32([0.7 if obs[1] >= 0 else -0.7]), 10),
}


def _make(env: str) -> dict[str, tuple[list[tuple], list[float]]]:
    if env in CONTROLLERS:
        kind, controller, n_episodes = CONTROLLERS[env]
        # Episodes differ much, so the controller is judged on the same ones as the agents
        rows, _ = roll_out(controller, gym.make(env), np.inf, n_episodes)
        return {kind: (rows, [mean_return(controller, gym.make(env), N_EPISODES)])}
    snapshots = train_halfway(env)
    stages = [snapshots[(len(snapshots) * quarter - 1) // 4] for quarter in (1, 2, 3, 4)]
    parts = [roll_out(acting(policy, False), gym.make(env), N_ROWS / 4) for policy in stages]
    return {
        "half-trained": roll_out(acting(stages[-1], False), gym.make(env), N_ROWS),
        # Each policy has the same say in the logs' return, as it has the same number of rows
        "mixture": ([row for rows, _ in parts for row in rows], [np.mean(returns) for _, returns in parts]),
    }


def dataset(env: str, kind: str) -> Path:
    """A file for ``add_data``. It also holds ``logged_return``."""
    FOLDER.mkdir(parents=True, exist_ok=True)
    path = FOLDER / f"{env} {kind}.npz"
    with filelock.FileLock(FOLDER / f"{env}.lock"):
        if not path.exists():
            th.manual_seed(SEED)
            for name, (rows, returns) in _make(env).items():
                columns = dict(zip(KEYS, map(np.array, zip(*rows, strict=True)), strict=True))
                np.savez(FOLDER / f"{env} {name}.npz", logged_return=np.mean(returns), **columns)
    return path
