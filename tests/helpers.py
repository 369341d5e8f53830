import copy
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch as th
import yaml
from gymnasium import spaces

from sb3_actor_expert import NAF, PICNN, ActorExpert, QTOpt, WireFitting
from sb3_actor_expert.common.networks import HiddenLayerExtractor

ROOT = Path(__file__).parent.parent
ALGORITHMS = [ActorExpert, NAF, PICNN, QTOpt, WireFitting]
PRESETS = {"ae": ActorExpert, "ae_plus": ActorExpert, "naf": NAF, "picnn": PICNN, "qt_opt": QTOpt, "wire_fitting": WireFitting}
UNIT_BOX = spaces.Box(-1, 1, (1,))
IMAGE = spaces.Box(0, 255, (36, 36, 1), np.uint8)


def small(algorithm=ActorExpert, env="Pendulum-v1", policy="MlpPolicy", policy_kwargs=None, **kwargs):
    """A model that trains in a moment."""
    defaults = {"buffer_size": 1000, "learning_starts": 10, "batch_size": 16, "seed": 0, "device": "cpu"}
    return algorithm(policy, env, policy_kwargs={"net_arch": [16, 16]} | (policy_kwargs or {}), **defaults | kwargs)


def poster_arguments(preset):
    """A preset's constructor arguments."""
    entry = yaml.safe_load((ROOT / "hyperparams" / "poster" / f"{preset}.yml").read_text())["default"]
    if "features_extractor_class" in entry["policy_kwargs"]:
        entry["policy_kwargs"]["features_extractor_class"] = HiddenLayerExtractor
    return {key: value for key, value in entry.items() if key not in ("n_timesteps", "callback")}


def weights(model):
    return {name: tensor.cpu().clone() for name, tensor in model.policy.state_dict().items()}


def assert_same_weights(first, second):
    th.testing.assert_close(weights(first), weights(second), rtol=0, atol=0)


def sample(space, n):
    samples = [space.sample() for _ in range(n)]
    if isinstance(space, spaces.Dict):
        return {key: np.stack([one[key] for one in samples]) for key in space.spaces}
    return np.stack(samples)


class SpacesEnv(gym.Env):
    """Random observations from any space. It fails on an action outside its space."""

    def __init__(self, observation_space=UNIT_BOX, action_space=UNIT_BOX):
        self.observation_space, self.action_space = copy.deepcopy(observation_space), copy.deepcopy(action_space)
        self.steps = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:
            self.observation_space.seed(seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action), f"{action!r} is outside {self.action_space}"
        self.steps += 1
        return self.observation_space.sample(), self.np_random.normal(), self.steps % 7 == 0, False, {}


class Chain(gym.Env):
    """Walks through one state for each of ``rewards``, whatever the action. Then it terminates, or loops and is cut."""

    action_space = UNIT_BOX

    def __init__(self, rewards, terminates):
        self.rewards, self.terminates = rewards, terminates
        self.observation_space = spaces.Discrete(len(rewards))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = 0
        return self.state, {}

    def step(self, action):
        reward, self.state = self.rewards[self.state], (self.state + 1) % len(self.rewards)
        return self.state, reward, self.state == 0 and self.terminates, self.state == 0 and not self.terminates, {}


class Corridor(Chain):
    """Eight gates pay 1 each, and open to actions of alternating sign. A wrong one ends the episode, so chance returns 1."""

    def __init__(self):
        super().__init__([1] * 8, terminates=True)

    def step(self, action):
        if (action[0] > 0) != (self.state % 2 == 0):
            return self.state, 0, True, False, {}
        return super().step(action)


class Target(gym.Env):
    """One step an episode. The best action is 3 + 2 x, for a state x in [-1, 1] that is shown as ``offset + scale * x``."""

    action_space = spaces.Box(0, 6, (1,))
    observation_space = spaces.Box(-np.inf, np.inf, (3,), np.float64)

    def __init__(self, offset=0.0, scale=1.0, reward_scale=1.0):
        self.offset, self.scale, self.reward_scale = offset, scale, reward_scale

    def show(self, x, spike=0.0):
        """The second feature is constant, and the third is almost always zero."""
        return self.offset + self.scale * np.stack(np.broadcast_arrays(x, 1.0, spike), axis=-1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.np_random.uniform(-1, 1)
        return self.show(self.x, float(self.np_random.random() < 0.02)), {}

    def step(self, action):
        return self.show(self.x), -self.reward_scale * float(action[0] - 3 - 2 * self.x) ** 2, True, False, {}

    def error(self, model):
        """The deterministic policy's mean distance from the best action. Ignoring the state gives 0.8."""
        x = np.linspace(-0.8, 0.8, 33)
        return np.abs(model.predict(self.show(x), deterministic=True)[0][:, 0] - 3 - 2 * x).mean()


class PixelTarget(gym.Env):
    """One step an episode. The best action is the position of a bright bar."""

    action_space = UNIT_BOX
    observation_space = IMAGE

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.column = self.np_random.integers(4, 28)
        self.image = np.zeros(IMAGE.shape, np.uint8)
        self.image[:, self.column : self.column + 4] = 255
        return self.image, {}

    def step(self, action):
        return self.image, -abs(float(action[0]) - (self.column - 16) / 16), True, False, {}


class Reach(gym.Env):
    """A point must move to within 0.1 of a goal in the plane. Every step elsewhere costs 1."""

    action_space = spaces.Box(-1, 1, (2,))
    observation_space = spaces.Dict({key: spaces.Box(-1, 1, (2,)) for key in ("observation", "achieved_goal", "desired_goal")})

    def _observe(self):
        return {"observation": self.point.copy(), "achieved_goal": self.point.copy(), "desired_goal": self.goal.copy()}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.point, self.goal = self.np_random.uniform(-0.9, 0.9, (2, 2)).astype(np.float32)
        self.steps = 0
        return self._observe(), {}

    def step(self, action):
        self.point = np.clip(self.point + 0.2 * action, -1, 1)
        self.steps += 1
        reward = float(self.compute_reward(self.point, self.goal, {}))
        return self._observe(), reward, False, self.steps == 20, {"is_success": reward == 0}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return -(np.linalg.norm(achieved_goal - desired_goal, axis=-1) > 0.1).astype(np.float32)


gym.register("Target-v0", entry_point=Target)
gym.register("Reach-v0", entry_point=Reach)
