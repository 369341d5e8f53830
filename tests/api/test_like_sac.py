"""What works with SAC works here, and what fails late or obscurely there works or is named at once."""

import copy
import io
import pickle
import threading
from typing import NamedTuple

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3 import SAC, HerReplayBuffer
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.callbacks import StopTrainingOnMaxEpisodes
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize, VecTransposeImage
from torch import nn

from sb3_actor_expert import ActorExpert
from tests.helpers import IMAGE, Reach, SpacesEnv, assert_same_weights, sample, small

OBS = np.random.default_rng(0).uniform(-1, 1, (8, 3)).astype(np.float32)


def reloaded(model, **kwargs):
    file = io.BytesIO()
    model.save(file)
    return type(model).load(file, **kwargs)


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int8, np.uint16, np.uint32, np.int64, np.float16])
def test_any_observation_dtype(dtype):
    def train(dtype):
        space = spaces.Box(0, 1, (4,), dtype)
        env = gym.wrappers.TransformObservation(SpacesEnv(spaces.MultiBinary(4)), lambda obs: obs.astype(dtype), space)
        return small(env=env).learn(14).predict(np.eye(4, dtype=dtype), deterministic=True)[0]

    np.testing.assert_array_equal(train(dtype), train(np.float32))


@pytest.mark.parametrize(
    "make_space",
    [
        lambda start: spaces.Discrete(3, start=start),
        lambda start: spaces.MultiDiscrete([2, 3], start=[start, -start]),
        lambda start: spaces.Dict(mode=spaces.Discrete(3, start=start), x=spaces.Box(-1, 1, (1,))),
    ],
    ids=["Discrete", "MultiDiscrete", "Dict"],
)
def test_discrete_observations_may_start_anywhere(make_space):
    policy = "MultiInputPolicy" if isinstance(make_space(0), spaces.Dict) else "MlpPolicy"
    assert_same_weights(*(small(env=SpacesEnv(make_space(start)), policy=policy).learn(14) for start in (0, 2)))


def test_predict_takes_tensors_and_lists(algorithm):
    model = small(algorithm)
    for obs in (th.tensor(OBS), OBS.tolist()):
        np.testing.assert_array_equal(model.predict(obs, deterministic=True)[0], model.predict(OBS, deterministic=True)[0])


class Extractor(BaseFeaturesExtractor):
    def __init__(self, observation_space, kind):
        super().__init__(observation_space, 4)
        self.layer = nn.LazyLinear(4) if kind == "lazy" else nn.Linear(3, 4)
        if kind == "weight norm":
            nn.utils.weight_norm(self.layer)
        self.lock = threading.Lock() if kind == "lock" else None
        if kind == "frozen":
            self.layer.requires_grad_(False)

    def forward(self, obs):
        return self.layer(obs)


def with_extractor(algorithm, kind, **kwargs):
    extractor = {"features_extractor_class": Extractor, "features_extractor_kwargs": {"kind": kind}}
    return small(algorithm, policy_kwargs=extractor, **kwargs)


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize("kind", ["lazy", "weight norm", "lock"])
def test_extractors_that_cannot_simply_be_copied(algorithm, kind):
    model = with_extractor(algorithm, kind)
    before = model.critic.features_extractor.layer.bias.clone()
    th.testing.assert_close(model.critic_target.features_extractor.layer.bias, before)
    assert not th.equal(model.learn(14).critic.features_extractor.layer.bias, before)
    np.testing.assert_array_equal(reloaded(model).q_values(OBS, [0]), model.q_values(OBS, [0]))


def test_an_extractor_that_was_built_frozen_trains_once_unfrozen():
    model = with_extractor(ActorExpert, "frozen")
    layer = model.critic.features_extractor.layer
    before = layer.weight.clone()
    assert th.equal(model.learn(14).critic.features_extractor.layer.weight, before)
    layer.requires_grad_(True)
    assert not th.equal(reloaded(model.learn(14)).critic.features_extractor.layer.weight, before)


@pytest.mark.parametrize("frozen", [{"actor"}, {"critic"}, {"actor", "critic"}], ids=["actor", "critic", "both"])
def test_a_frozen_network_keeps_its_outputs(frozen):
    model = small().learn(14)

    def outputs():
        return {"actor": model.predict(OBS, deterministic=True)[0], "critic": model.q_values(OBS, [0])}

    before = outputs()
    for name in frozen:
        getattr(model, name).requires_grad_(False)
    model.learn(14)
    assert {name for name, after in outputs().items() if np.array_equal(after, before[name])} == frozen


def test_an_actor_can_be_cloned_from_a_teacher():
    model = small().learn(14)
    optimizer = th.optim.Adam(model.actor.parameters(), 1e-2)
    for _ in range(200):
        optimizer.zero_grad()
        (model.actor(th.tensor(OBS), deterministic=True) - 0.6).square().mean().backward()
        optimizer.step()
    np.testing.assert_allclose(model.predict(OBS, deterministic=True)[0], 1.2, atol=0.05)


def test_sacs_arguments_for_no_gsde(algorithm):
    policy_kwargs = {"net_arch": [16, 16], "log_std_init": -3}
    SAC("MlpPolicy", "Pendulum-v1", buffer_size=1, policy_kwargs=policy_kwargs)
    assert "use_sde" in policy_kwargs
    model = small(algorithm, policy_kwargs=policy_kwargs, use_sde=False, sde_sample_freq=4).learn(12)
    assert_same_weights(reloaded(model, policy_kwargs=policy_kwargs), small(algorithm).learn(12))
    with pytest.raises(ValueError, match="`use_sde`"):
        small(algorithm, use_sde=True)


def test_learning_until_a_callback_stops(algorithm):
    model = small(algorithm, SpacesEnv(), compile=False).learn(np.inf, StopTrainingOnMaxEpisodes(2), progress_bar=True)
    assert reloaded(model).num_timesteps == 14


def test_rollouts_call_an_overridden_predict():
    class Constant(ActorExpert):
        def predict(self, observation, *args, **kwargs):
            return np.full((1, 1), 1.0), None

    assert np.all(small(Constant, uniform_steps=0).learn(14).replay_buffer.actions[10:14] == 0.5)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))], ids=["copy", "pickle"])
def test_a_copy_trains_alone(duplicate):
    model = small(env=make_vec_env(SpacesEnv)).learn(14)
    twin, before = duplicate(model), model.policy.parameters_to_vector()
    twin.train(2)
    np.testing.assert_array_equal(model.policy.parameters_to_vector(), before)
    assert not np.array_equal(twin.policy.parameters_to_vector(), before)


def test_numpy_numbers_in_optimizer_kwargs():
    kwargs = {"eps": np.float64(1e-5), "betas": (np.float32(0.5), np.float64(0.99))}
    group = reloaded(small(policy_kwargs={"optimizer_kwargs": kwargs}).learn(12)).critic.optimizer.param_groups[0]
    assert (group["eps"], group["betas"]) == (1e-5, (0.5, 0.99))


def test_a_her_model_loads_with_no_environment():
    model = small(env=Reach(), policy="MultiInputPolicy", replay_buffer_class=HerReplayBuffer, learning_starts=20).learn(22)
    loaded, obs = reloaded(model), sample(model.observation_space, 3)
    np.testing.assert_array_equal(loaded.predict(obs, deterministic=True)[0], model.predict(obs, deterministic=True)[0])
    loaded.set_env(Reach())
    assert loaded.learn(23, reset_num_timesteps=False)._n_updates == 2 + 4  # From the end of its first episode


def test_wrappers_in_an_order_that_cannot_work_are_named():
    def images():
        return make_vec_env(lambda: SpacesEnv(IMAGE))

    stacked = VecFrameStack(VecNormalize(make_vec_env("Pendulum-v1")), 2)
    with pytest.raises(ValueError, match="VecNormalize the outermost"):
        small(env=stacked)
    with pytest.raises(ValueError, match="VecNormalize the outermost"):
        small(env=VecFrameStack(make_vec_env("Pendulum-v1"), 2)).set_env(stacked)
    with pytest.raises(ValueError, match="VecNormalize the outermost"):
        small(env=VecNormalize(images(), norm_obs=False), policy="CnnPolicy")
    with pytest.raises(AssertionError, match="VecNormalize turns the images"):
        small(env=VecNormalize(images()), policy="CnnPolicy")
    advised = {"env": VecNormalize(VecTransposeImage(images())), "policy_kwargs": {"normalize_images": False}}
    assert small(policy="CnnPolicy", **advised).learn(12)._n_updates == 2


class WeightedSamples(NamedTuple):
    observations: th.Tensor
    actions: th.Tensor
    next_observations: th.Tensor
    dones: th.Tensor
    rewards: th.Tensor
    weights: th.Tensor


class IgnoresLosses(ReplayBuffer):
    def sample(self, *args, **kwargs):
        samples = super().sample(*args, **kwargs)
        return WeightedSamples(*samples[:5], weights=(samples.rewards > 0).float())


def test_a_buffers_weights_weigh_the_loss(algorithm):
    class Coin(SpacesEnv):
        def step(self, action):
            return np.zeros(1, np.float32), self.np_random.choice([-1.0, 1.0]), True, False, {}

    model = small(algorithm, Coin(), replay_buffer_class=IgnoresLosses, learning_rate=2e-2, learning_starts=50).learn(51)
    model.train(60)
    assert model.q_values(model.replay_buffer.observations[:50, 0], model.replay_buffer.actions[:50, 0]).mean() > 0.7


def test_the_buffer_can_be_deleted_once():
    model = small()
    del model.replay_buffer
    assert not hasattr(model, "replay_buffer")
    with pytest.raises(AttributeError, match="replay_buffer"):
        del model.replay_buffer


def test_a_prioritized_buffer_is_refused():
    prioritized = type("Prioritized", (IgnoresLosses,), {"update_priorities": lambda *_: None})
    with pytest.raises(ValueError, match="priorities"):
        small(replay_buffer_class=prioritized)
