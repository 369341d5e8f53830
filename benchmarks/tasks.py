"""Tasks from other packages, registered with Gymnasium under the names that the suites use."""

import os
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from PIL import Image

#: The defaults were chosen on the first list. The second is only for reporting.
DM_CONTROL_TUNING = ["cheetah-run", "quadruped-walk", "finger-turn_hard", "hopper-hop", "cartpole-swingup_sparse", "dog-stand"]
DM_CONTROL_REPORT = ["finger-spin", "acrobot-swingup", "humanoid-stand", "dog-trot"]
PIXEL_TASKS = ["cartpole-swingup", "finger-spin", "ball_in_cup-catch"]
#: Evaluation episodes have the seeds from this one up
EVALUATION_SEED = 10_000


class DeepMindControl(gym.Env[np.ndarray, np.ndarray]):
    """As in the published runs: flat observations, and each action held for two steps, whose rewards are summed."""

    ACTION_REPEAT = 2

    def __init__(self, name: str):
        # Its rendering thread can deadlock when an old task is collected
        os.environ["DISABLE_RENDER_THREAD_OFFLOADING"] = "1"
        from dm_control import suite  # Slow to import

        self.task = suite.load(*name.split("-"))
        bounds = self.task.action_spec()
        self.action_space = spaces.Box(np.float32(bounds.minimum), np.float32(bounds.maximum))
        self.observation_space = spaces.Box(-np.inf, np.inf, self.reset()[0].shape)

    @staticmethod
    def _flatten(step: Any) -> np.ndarray:
        return np.concatenate([np.ravel(part) for part in step.observation.values()], dtype=np.float32)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, dict[str, Any]]:
        if seed is not None:
            self.task.task.random.seed(seed)
        return self._flatten(self.task.reset()), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        steps = [self.task.step(action) for _ in range(self.ACTION_REPEAT)]
        return self._flatten(steps[-1]), sum(step.reward for step in steps), False, steps[-1].last(), {}


class FromPixels(gym.ObservationWrapper):
    """
    What the first camera sees of a :class:`DeepMindControl` task, rendered at 84 x 84 and averaged down by ``shrink``.

    Shadows, reflections and multisampling are off, since in software they take eight times as long as the rest.
    """

    SIDE = 84

    def __init__(self, name: str, shrink: int = 2):
        import torch._dynamo  # noqa: F401  It loads Triton, whose LLVM crashes if OSMesa's is loaded first

        super().__init__(task := DeepMindControl(name))
        self.physics, self.shrink = task.task.physics, shrink
        self.physics.model.vis.quality.offsamples = 0
        self.observation_space = spaces.Box(0, 255, (self.SIDE // shrink, self.SIDE // shrink, 3), np.uint8)

    def observation(self, observation: np.ndarray) -> np.ndarray:
        image = self.physics.render(self.SIDE, self.SIDE, 0, render_flag_overrides={"shadow": False, "reflection": False})
        return np.array(Image.fromarray(image).reduce(self.shrink))


class Reactor(gym.Env[np.ndarray, np.ndarray]):
    """
    The stirred tank of the pcgym package. The coolant must hold a concentration at a set point, which changes halfway.

    The observation is the concentration, the temperature and the set point, in the plant's units.
    """

    N_STEPS = 80
    observation_space, action_space = spaces.Box(-np.inf, np.inf, (3,)), spaces.Box(-1, 1, (1,))

    def __init__(self) -> None:
        from pcgym import make_env  # Slow to import

        self.plant = make_env(
            {
                "model": "cstr",
                "integration_method": "casadi",
                "N": self.N_STEPS,
                "tsim": 20,
                "x0": np.array([0.8, 330, 0.8]),
                "SP": {"Ca": [0.85] * self.N_STEPS},
                "r_scale": {"Ca": 1e3},
                "o_space": {"low": np.array([0.7, 300, 0.8]), "high": np.array([1, 350, 0.9])},
                "a_space": {"low": np.array([295.0]), "high": np.array([302.0])},
                "normalise_a": True,
                "normalise_o": True,
            }
        )

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        set_points = self.np_random.uniform(0.85, 0.91, 2)
        self.plant.SP["Ca"], self.plant.env_params["x0"][2] = set_points.repeat(self.N_STEPS // 2).tolist(), set_points[0]
        self.plant.reset()
        return np.float32(self.plant.state), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        _, reward, is_over, _, _ = self.plant.step(action)
        return np.float32(self.plant.state), float(reward), False, bool(is_over), {}


def mean_return(controller: Callable[[np.ndarray], Any], env: gym.Env, n_episodes: int) -> float:
    total = 0.0
    for episode in range(n_episodes):
        obs, is_over = env.reset(seed=EVALUATION_SEED + episode)[0], False
        getattr(controller, "reset", lambda: None)()
        while not is_over:
            obs, reward, terminated, truncated, _ = env.step(controller(obs))
            total, is_over = total + float(reward), terminated or truncated
    return total / n_episodes


gym.register("Reactor-v0", Reactor)
for _name in DM_CONTROL_TUNING + DM_CONTROL_REPORT:
    gym.register(f"{_name}-v0", DeepMindControl, kwargs={"name": _name})
for _name in PIXEL_TASKS:
    gym.register(f"{_name}-pixels-v0", FromPixels, kwargs={"name": _name})
