"""Times each way of using the package beside SB3's SAC, in alternating windows. Run it on an otherwise idle machine."""

import argparse
import functools
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from typing import Any

import gymnasium as gym
import numpy as np
import pandas as pd
import torch as th
from gymnasium import spaces
from stable_baselines3 import SAC, HerReplayBuffer
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.envs import BitFlippingEnv, FakeImageEnv
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

from benchmarks import store
from benchmarks.clock import cpu_seconds
from benchmarks.isolation import empty_compile_cache
from benchmarks.report import write_table
from sb3_actor_expert import ActorExpert
from sb3_actor_expert.common.algorithm.update import apply_update

N_WINDOWS = 5
WINDOW_SECONDS = 0.3
ALGORITHMS = (ActorExpert, SAC)

#: A row's name, and what to call for each of ``ALGORITHMS``
Row = tuple[str, list[Callable[[], Any]]]


class Drift(gym.Env):
    """A point that the action moves. It costs almost nothing, in any dimension."""

    def __init__(self, n_dims: int):
        self.observation_space = self.action_space = spaces.Box(-1, 1, (n_dims,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        self.point = self.observation_space.sample()
        return self.point, {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        self.point = 0.9 * self.point + 0.1 * action
        return self.point, -float(self.point @ self.point), False, False, {}


def cheetahs(n_envs: int = 1) -> Any:
    return make_vec_env("HalfCheetah-v5", n_envs)


def stacked_frames(side: int) -> Any:
    return VecFrameStack(make_vec_env(lambda: FakeImageEnv(2, side, side, 3, discrete=False)), 3)


GOALS = {"env": lambda: BitFlippingEnv(16, continuous=True), "policy": "MultiInputPolicy"}
SETTINGS: dict[str, dict[str, Any]] = {
    "defaults": {},
    "2 threads": {"threads": 2},
    **{f"{n} environments": {"env": functools.partial(cheetahs, n)} for n in (8, 64)},
    **{f"`gradient_steps={n}`": {"gradient_steps": n} for n in (8, 64)},
    **{f"`batch_size={n}`": {"batch_size": n} for n in (64, 4096)},
    **{f"{n}-dimensional actions": {"env": functools.partial(Drift, n)} for n in (1, 100)},
    "`n_steps=3`": {"n_steps": 3},
    "`VecNormalize`": {"env": lambda: VecNormalize(cheetahs())},
    "Dict observations": GOALS,
    "HER": GOALS | {"replay_buffer_class": HerReplayBuffer},
    "`CnnPolicy`, 9 x 84 x 84": {"env": functools.partial(stacked_frames, 84), "policy": "CnnPolicy"},
    "`CnnPolicy`, 9 x 128 x 128": {"env": functools.partial(stacked_frames, 128), "policy": "CnnPolicy"},
}


def seconds_a_call(calls: list[Callable[[], Any]]) -> list[float]:
    def window(call: Callable[[], Any]) -> float:
        start, count = time.perf_counter(), 0
        while (elapsed := time.perf_counter() - start) < WINDOW_SECONDS:
            call()
            count += 1
        return elapsed / count

    windows = [[window(call) for call in calls] for _ in range(N_WINDOWS)]
    return [statistics.median(column) for column in zip(*windows, strict=True)]


def warmed_up(algorithm: Any, env: Callable[[], Any] = cheetahs, policy: str = "MlpPolicy", **kwargs: Any) -> Any:
    # A long run compiles by default, but these are too short to
    kwargs |= {"compile": True} if algorithm is ActorExpert else {}
    model = algorithm(policy, env(), buffer_size=10_000, seed=0, device="cpu", **{"gradient_steps": 1} | kwargs)
    return model.learn(model.learning_starts + 4 * model.n_envs)


def stepper(model: Any) -> Callable[[], None]:
    """One turn of ``learn``'s loop, without its set-up."""
    callback = model._init_callback(None)

    def step() -> None:
        rollout = (model.train_freq, model.replay_buffer, model.action_noise, model.learning_starts)
        model.collect_rollouts(model.env, callback, *rollout)
        model.train(model.gradient_steps, model.batch_size)

    return step


def learn_rows(names: list[str]) -> Iterator[Row]:
    for name in names:
        kwargs = dict(SETTINGS[name])
        th.set_num_threads(n_threads := kwargs.pop("threads", 1))
        os.environ["OMP_NUM_THREADS"] = str(n_threads)
        yield name, [stepper(warmed_up(algorithm, **kwargs)) for algorithm in ALGORITHMS]


def call_rows() -> Iterator[Row]:
    def for_each(function: Callable[..., Any], firsts: Any, *args: Any, **kwargs: Any) -> list[Callable[[], Any]]:
        return [functools.partial(function, first, *args, **kwargs) for first in firsts]

    models, env = [warmed_up(algorithm) for algorithm in ALGORITHMS], cheetahs()
    for size in (1, 1024):
        obs = np.random.default_rng(0).normal(size=(size, *env.observation_space.shape))
        for kind, deterministic in [("deterministic", True), ("stochastic", False)]:
            calls = [functools.partial(model.predict, obs, deterministic=deterministic) for model in models]
            yield f"`predict`, {kind}, batch of {size}", calls
    yield "construction", for_each(lambda algorithm: algorithm("MlpPolicy", env, device="cpu"), ALGORITHMS)
    with tempfile.TemporaryDirectory() as folder:
        yield "`save`", for_each(lambda model: model.save(f"{folder}/{type(model).__name__}"), models)
        yield "`load`", for_each(lambda algorithm: algorithm.load(f"{folder}/{algorithm.__name__}", device="cpu"), ALGORITHMS)
        imports = ["from sb3_actor_expert import ActorExpert", "from stable_baselines3 import SAC"]
        python = functools.partial(subprocess.run, check=True, capture_output=True, cwd=folder)
        yield "import", for_each(python, [[sys.executable, "-c", line] for line in imports])
        commands = ["sb3_actor_expert train --algo actor_expert", "rl_zoo3.train --algo sac"]
        flags = "--env Pendulum-v1 -n 1 --device cpu"
        yield (
            "the `train` command, 1 step",
            for_each(python, [[sys.executable, "-m", *f"{c} {flags}".split()] for c in commands]),
        )


def compare(rows: Iterator[Row]) -> pd.DataFrame:
    table = []
    for name, calls in rows:
        ours, sac = seconds_a_call(calls)
        table.append([name, f"{1000 * ours:.2f}", f"{1000 * sac:.2f}", f"{sac / ours:.1f}x"])
        print(*table[-1], flush=True)
    return pd.DataFrame(table, columns=["", "Actor-Expert, ms", "SAC, ms", "speed"])


def matrix_limit() -> pd.DataFrame:
    model, square = warmed_up(ActorExpert), th.randn(1024, 1024)
    with th.profiler.profile(with_flops=True) as profile:
        apply_update(model.policy, model.make_update(), model._sample(model.batch_size))
    flops = np.array([sum(event.flops for event in profile.events() if event.name.endswith("mm")), 2 * len(square) ** 3])
    seconds = np.array(seconds_a_call([lambda: model.train(1), lambda: square @ square]))
    rates = flops / seconds / 1e9
    columns = {"MFLOP in products": flops / 1e6, "GFLOP/s": rates, "% of the limit": 100 * rates / rates[1]}
    names = ["one call of `train`", "the product of two 1024 x 1024 matrices"]
    return pd.DataFrame({"": names} | {name: values.round().astype(int) for name, values in columns.items()})


def first_minute() -> pd.DataFrame:
    """The README's example in a new process, in CPU seconds."""

    def seconds(package: str, name: str) -> float:
        start = cpu_seconds()
        script = f"from {package} import {name}; {name}('MlpPolicy', 'Pendulum-v1').learn(8000)"
        subprocess.run([sys.executable, "-c", script], check=True, env=os.environ | {"OMP_NUM_THREADS": "1"})
        return cpu_seconds() - start

    with empty_compile_cache():
        times = {f"Actor-Expert, {cache} cache": seconds("sb3_actor_expert", "ActorExpert") for cache in ("empty", "warm")}
    times["SB3 SAC"] = seconds("stable_baselines3", "SAC")
    rows = [[name, f"{time:.0f}", f"{times['SB3 SAC'] / time:.1f}x"] for name, time in times.items()]
    return pd.DataFrame(rows, columns=["", "seconds", "speed"])


def main() -> None:
    parts = {
        "learn": lambda: compare(learn_rows([name for name in SETTINGS if re.search(args.settings, name)])),
        "calls": lambda: compare(call_rows()),
        "limit": matrix_limit,
        "first_minute": first_minute,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--settings", default="", help="a regular expression that picks the rows of `learn`")
    args = parser.parse_args()
    for name in args.parts:
        th.set_num_threads(1)
        write_table(f"interfaces_{name}", parts[name]().assign(commit=store.provenance()["commit"]))


if __name__ == "__main__":
    main()
