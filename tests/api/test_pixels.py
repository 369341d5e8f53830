"""The encoder, the random shifts, and the buffer that stores each frame once."""

import io
import pickle
import re
import tracemalloc

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.buffers import DictReplayBuffer, NStepReplayBuffer, ReplayBuffer
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import VecFrameStack
from torch import nn

from sb3_actor_expert import ActorExpert
from sb3_actor_expert.common.data import allocation
from sb3_actor_expert.common.data.augment import shift_images
from sb3_actor_expert.common.encoders import ImageEncoder
from tests.helpers import IMAGE, UNIT_BOX, SpacesEnv, assert_same_weights, sample, small

CAMERA = spaces.Box(0, 255, (64, 64, 3), np.uint8)
FRAME_BYTES = 64 * 64 * 3
MIXED = spaces.Dict(image=IMAGE, joints=UNIT_BOX)


def stacked(space=CAMERA, n_envs=1):
    return VecFrameStack(make_vec_env(lambda: SpacesEnv(space), n_envs, seed=0), 3)


def policy_for(space):
    return "MultiInputPolicy" if isinstance(space, spaces.Dict) else "CnnPolicy"


class Pretrained(BaseFeaturesExtractor):
    def __init__(self, observation_space):
        super().__init__(observation_space, 18)
        self.layers = nn.Sequential(nn.Conv2d(1, 2, 12, 12), nn.BatchNorm2d(2), nn.Flatten()).requires_grad_(False)

    def forward(self, images):
        return self.layers(images)


@pytest.mark.parametrize("space", [IMAGE, MIXED])
def test_one_encoder_encodes_each_batch_once(space):
    model = small(env=SpacesEnv(space), policy=policy_for(space)).learn(12)
    (encoder,) = [module for module in model.policy.modules() if isinstance(module, ImageEncoder)]
    sizes = []
    encoder.register_forward_hook(lambda _, inputs, __: sizes.append(len(inputs[0])))
    model.train(1)
    assert sizes == [16, 16]  # The observations, and the next ones


@pytest.mark.parametrize(("rates", "moves"), [((1e-2, 0), False), ((0, 1e-2), True)])
def test_only_the_expert_trains_the_encoder(rates, moves):
    model = small(env=SpacesEnv(IMAGE), policy="CnnPolicy", learning_rate=rates[0], qf_learning_rate=rates[1])
    weights = model.actor.features_extractor.linear.weight, model.actor.net[0].weight
    before = [weight.clone() for weight in weights]
    model.learn(15)
    assert [not th.equal(*pair) for pair in zip(weights, before, strict=True)] == [moves, not moves]


def test_a_frozen_extractor_keeps_its_weights_and_statistics():
    model = small(env=SpacesEnv(IMAGE), policy="CnnPolicy", policy_kwargs={"features_extractor_class": Pretrained})
    before = {name: value.clone() for name, value in model.actor.features_extractor.state_dict().items()}
    assert model.learn(15)._n_updates == 5
    th.testing.assert_close(dict(model.actor.features_extractor.state_dict()), before, rtol=0, atol=0)


def test_the_encoder_sees_what_changes_and_a_custom_one_sees_all():
    scenery = np.arange(36 * 36, dtype=np.uint8).reshape(IMAGE.shape)
    high = scenery.copy()
    high[0, 0] = 200
    env = gym.wrappers.TransformObservation(SpacesEnv(IMAGE), lambda obs: np.where(obs > 127, high, scenery), IMAGE)
    model, obs = small(env=env, policy="CnnPolicy").learn(40), th.tensor(high).permute(2, 0, 1)[None]
    seen = model.critic.encode(obs).flatten()
    assert 0.2 < seen[0] < 0.6 and seen[1:].abs().max() < 1e-6
    kwargs = {"features_extractor_class": Pretrained, "normalize_observations": True}
    assert th.equal(small(env=env, policy="CnnPolicy", policy_kwargs=kwargs).learn(12).critic.encode(obs), obs / 255)


@pytest.mark.parametrize("shape", [(1, 1, 1), (3, 7, 7), (2, 20, 130), (3, 224, 224)])
def test_the_encoder_takes_any_size(shape):
    assert ImageEncoder(spaces.Box(0, 255, shape, np.uint8))(th.rand(2, *shape)).shape == (2, 64)


@pytest.mark.parametrize("channels_last", [False, True])
def test_a_shift_moves_all_of_an_images_channels_alike(channels_last):
    space = spaces.Box(0, 255, (40, 80, 2) if channels_last else (2, 40, 80), np.uint8)
    images = th.randint(256, (400, 2, 40, 80), dtype=th.uint8)
    obs = {"image": images.permute(0, 2, 3, 1) if channels_last else images, "joints": th.rand(400, 1)}
    result = shift_images(obs, spaces.Dict(image=space, joints=UNIT_BOX), 0.05, True)
    assert result["joints"] is obs["joints"]
    shifted = result["image"].permute(0, 3, 1, 2) if channels_last else result["image"]
    padded = th.tensor(np.pad(images, [(0, 0), (0, 0), (2, 2), (4, 4)], mode="edge"))
    matches = th.stack(
        [(padded[..., y : y + 40, x : x + 80] == shifted).flatten(1).all(1) for y in range(5) for x in range(9)]
    )
    assert (matches.sum(dim=0) == 1).all() and matches.any(dim=1).sum() > 40


@pytest.mark.parametrize(
    ("space", "kwargs", "shifts"), [(IMAGE, {}, True), (MIXED, {}, True), (IMAGE, {"random_shift": 0}, False)]
)
def test_only_training_sees_shifted_images(algorithm, space, kwargs, shifts):
    model = small(algorithm, SpacesEnv(space), policy_for(space), kwargs).learn(11)
    seen = []
    next(m for m in model.critic.modules() if isinstance(m, ImageEncoder)).register_forward_pre_hook(
        lambda _, x: seen.append(x[0])
    )
    model.train(1)
    stored = model.replay_buffer.observations
    stored = model.critic.normalizer.backgrounds[0](th.tensor((stored["image"] if space is MIXED else stored)[:11, 0])) / 255
    assert all((image == stored).flatten(1).all(1).any() for image in seen[0]) != shifts
    obs = sample(model.observation_space, 8)
    np.testing.assert_array_equal(*(model.predict(obs, deterministic=True)[0] for _ in range(2)))


@pytest.mark.parametrize(
    ("space", "plain", "kwargs"),
    [
        (IMAGE, ReplayBuffer, {}),
        (IMAGE, NStepReplayBuffer, {"n_steps": 3}),
        (IMAGE, ReplayBuffer, {"optimize_memory_usage": True, "replay_buffer_kwargs": {"handle_timeout_termination": False}}),
        (MIXED, DictReplayBuffer, {}),
    ],
)
@pytest.mark.filterwarnings("ignore:`n_steps=3` is ignored")
def test_the_buffer_gives_what_sb3s_gives_after_it_wraps_round(space, plain, kwargs):
    def trained(buffer_class):
        arguments = {
            "buffer_size": 20,
            "replay_buffer_class": buffer_class,
            "gradient_steps": 1,
            "train_freq": 4,
            "n_steps": 1,
        } | kwargs
        return small(env=stacked(space, n_envs=2), policy=policy_for(space), **arguments).learn(56)

    assert_same_weights(trained(None), trained(plain))


@pytest.mark.parametrize("n_envs", [1, 2])
def test_each_frame_is_stored_once_and_freed_with_its_row(n_envs):
    model = small(env=stacked(n_envs=n_envs), policy="CnnPolicy", buffer_size=280, learning_starts=1e4).learn(2)
    tracemalloc.start()
    model.learn(700, reset_num_timesteps=False)
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    expected = 280 * 8 / 7 * FRAME_BYTES  # An episode of 7 steps has 8 frames
    assert expected < held < 1.3 * expected
    assert len(pickle.dumps(model.replay_buffer)) < 1.2 * expected


def test_the_buffer_survives_saving_a_checkpoint_and_being_added_as_data(tmp_path):
    def make():
        return small(env=stacked(IMAGE), policy="CnnPolicy", buffer_size=50)

    model = make().learn(14, checkpoint=tmp_path / "run")
    model.save_replay_buffer(tmp_path / "buffer")
    loaded, resumed, added = make(), make().learn(14, checkpoint=tmp_path / "run"), make().add_data(model.replay_buffer)
    loaded.load_replay_buffer(tmp_path / "buffer")
    for buffer in (loaded.replay_buffer, resumed.replay_buffer, added.logged_buffer):
        np.testing.assert_array_equal(buffer.next_observations[:14], model.replay_buffer.next_observations[:14])
    assert added.learn_offline(2).learn(12)._n_updates == 4


@pytest.mark.parametrize(
    ("make_env", "new_bytes"),
    [
        (stacked, FRAME_BYTES),
        (lambda: gym.wrappers.FrameStackObservation(SpacesEnv(spaces.Box(0, 255, (64, 64), np.uint8)), 4), 64 * 64),
        (lambda: SpacesEnv(CAMERA), FRAME_BYTES),
    ],
)
def test_a_size_that_cannot_fit_is_refused_with_one_that_can(make_env, new_bytes, monkeypatch):
    monkeypatch.setattr(allocation, "total_memory", lambda: 10**9)
    with pytest.raises(ValueError, match="would fit") as error:
        ActorExpert("CnnPolicy", make_env(), buffer_size=1e6)
    advised = int(re.findall(r"buffer_size=(\d+)", str(error.value))[-1])
    assert 0.8e9 < ActorExpert("CnnPolicy", make_env(), buffer_size=advised).buffer_size * new_bytes < 1e9
    assert 0.4e9 < ActorExpert("CnnPolicy", make_env()).buffer_size * new_bytes < 0.5e9


def test_a_loaded_model_makes_no_buffer_until_it_needs_one(monkeypatch):
    small(env=stacked(), policy="CnnPolicy", buffer_size=10_000).save(file := io.BytesIO())
    with monkeypatch.context() as smaller_machine:
        smaller_machine.setattr(allocation, "total_memory", lambda: 10**7)
        model = ActorExpert.load(file, stacked())
        model.predict(model.env.reset())
        model.save(io.BytesIO())
        with pytest.raises(ValueError, match="would fit"):
            model.learn(1)
    assert model.learn(3).replay_buffer.size() == 3
    assert model.replay_buffer.buffer_size == 10_000
