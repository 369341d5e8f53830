"""Limits on the actions that depend on the state."""

import io

import numpy as np
import onnxruntime
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.vec_env import VecNormalize

from sb3_actor_expert import NAF, PICNN, ActorExpert, QTOpt, WireFitting
from sb3_actor_expert.common.algorithm.update import apply_update
from sb3_actor_expert.export import export_onnx, export_program
from tests.helpers import SpacesEnv, small

OBSERVATIONS, ACTIONS = spaces.Box(100, 108, (1,)), spaces.Box(0, 10, (1,))


def in_window(observations, actions):
    return actions.clip(observations - 100, observations - 99)


class Window(SpacesEnv):
    """It fails on an action outside the window of its last observation."""

    def __init__(self, tolerance=0.0):
        super().__init__(OBSERVATIONS, ACTIONS)
        self.tolerance = tolerance

    def reset(self, **kwargs):
        self.obs, info = super().reset(**kwargs)
        return self.obs, info

    def step(self, action):
        assert abs(action - in_window(self.obs, action)) <= self.tolerance
        self.obs, *rest = super().step(action)
        return self.obs, *rest


def is_feasible(obs, actions):
    return np.allclose(in_window(np.asarray(obs), np.asarray(actions)), actions, atol=1e-4)


@pytest.mark.parametrize("algorithm", [ActorExpert, QTOpt])
@pytest.mark.parametrize("normalize", [False, True])
def test_every_action_that_is_sent_is_exactly_feasible(algorithm, normalize):
    env = VecNormalize(make_vec_env(Window, 2)) if normalize else make_vec_env(Window, 2)
    model = small(algorithm, env, constraint=in_window, action_noise=NormalActionNoise(np.zeros(1), np.ones(1))).learn(60)
    for deterministic in (False, True):
        evaluate_policy(model, env, 2, deterministic=deterministic)
    assert is_feasible(model.replay_buffer.observations[:30], model.policy.unscale_action(model.replay_buffer.actions[:30]))


@pytest.mark.parametrize("normalize", [False, True])
def test_the_targets_action_and_the_ranked_candidates_are_feasible(normalize, monkeypatch):
    env = VecNormalize(make_vec_env(Window), clip_obs=1) if normalize else Window()
    model = small(env=env, constraint=in_window, target_policy_noise=1, ascent_step_size=1, one_component_per_peak=False)
    batch, asked, values = model.learn(30)._sample(16), [], model.critic.values
    obs, next_obs = batch.raw_observations
    assert obs.min() >= 100
    monkeypatch.setattr(model.critic, "values", lambda features, actions: asked.append(actions) or values(features, actions))
    apply_update(model.policy, model.make_update(), batch)
    _, next_actions, climbing, ranked = (model.policy.actions.unscale(actions.detach().numpy()) for actions in asked)
    assert is_feasible(next_obs, next_actions) and is_feasible(obs, climbing) and is_feasible(obs, ranked)


@pytest.mark.parametrize("normalize", [False, True])
def test_the_constraint_is_saved_and_exported(normalize, tmp_path):
    env = VecNormalize(make_vec_env(Window)) if normalize else make_vec_env(Window)
    model = small(env=env, constraint=lambda obs, actions: in_window(obs, actions)).learn(30)
    obs = np.linspace(100, 108, 9, dtype=np.float32)[:, None]
    model.save(tmp_path / "model")
    expected = ActorExpert.load(tmp_path / "model").predict(env.normalize_obs(obs) if normalize else obs, deterministic=True)[
        0
    ]
    assert is_feasible(obs, expected)
    np.testing.assert_allclose(export_program(model).module()(th.tensor(obs)), expected, atol=1e-4)
    if normalize:
        export_onnx(model, tmp_path / "policy.onnx")
        (actions,) = onnxruntime.InferenceSession(tmp_path / "policy.onnx").run(None, {"obs": obs})
    else:
        model.policy.save(tmp_path / "policy")
        actions = type(model.policy).load(tmp_path / "policy").predict(obs, deterministic=True)[0]
    np.testing.assert_allclose(actions, expected, atol=1e-4)


def test_predict_refuses_to_guess_what_vec_normalize_has_clipped():
    env = VecNormalize(make_vec_env(Window), clip_obs=0.5)
    model = small(env=env, constraint=lambda obs, actions: in_window(obs.clip(100, 108), actions)).learn(30)
    env.old_obs = np.float32([[104]])
    with pytest.raises(ValueError, match="clip_obs"):
        model.predict(env.normalize_obs(np.float32([108])))
    model.constraint = lambda _, actions: actions.clip(max=1)
    assert model.predict(env.normalize_obs(np.float32([108])))[0] <= 1


def test_a_mask_comes_back_exactly_from_vec_normalize():
    def allowed(masks, actions):
        return actions.where(masks.gather(1, actions[:, None])[:, 0] == 1, masks.argmax(dim=1))

    env = VecNormalize(make_vec_env(lambda: SpacesEnv(spaces.Box(0, 1, (3,)), spaces.Discrete(3))))
    model, file = small(env=env, constraint=allowed).learn(20), io.BytesIO()
    model.save(file)
    masks = np.eye(3, dtype=np.float32).repeat(10, axis=0)
    assert (ActorExpert.load(file).predict(env.normalize_obs(masks))[0] == masks.argmax(axis=1)).all()


def test_it_sees_the_structure_of_both_spaces():
    def limit(obs, actions):
        assert obs["mode"].shape == actions["gear"].shape == actions["knob"].shape[:1]
        actions["knob"][:, 0] = actions["knob"][:, 0].minimum(actions["gear"])  # In place, and on a part with an offset
        return {"gear": obs["mode"].float() + 1, "knob": actions["knob"].clip(max=1)}

    observations = spaces.Dict(mode=spaces.Discrete(2), level=OBSERVATIONS)
    env = SpacesEnv(observations, spaces.Dict(gear=spaces.Discrete(3, start=1), knob=ACTIONS))
    model = small(env=env, policy="MultiInputPolicy", constraint=limit).learn(20)
    action, _ = model.predict({"mode": 1, "level": np.float32([101])})
    assert action["gear"] == 2 and action["knob"] <= 1 and env.action_space.contains(action)


def test_it_works_with_her():
    def rightwards(obs, actions):
        return actions.maximum(-obs["observation"].abs())

    model = small(env="Reach-v0", policy="MultiInputPolicy", replay_buffer_class=HerReplayBuffer, constraint=rightwards)
    buffer = model.learn(30).replay_buffer
    assert model._n_updates > 0 and (buffer.actions[:30] >= -np.abs(buffer.observations["observation"][:30]) - 1e-6).all()


@pytest.mark.parametrize(
    ("constraint", "message"),
    [
        (lambda _, actions: actions[:, 0], r"shape \(\d+,\), but must have \(\d+, 1\)"),
        (lambda _, actions: actions.numpy(), "must be a tensor"),
        (lambda _, actions: actions.where(actions < 5, th.nan), "holds NaN"),
        (lambda _, actions: actions.where(actions < 5, 11), "outside the action space"),
        (lambda _, actions: actions / 2, "leave a feasible action as it is"),
    ],
)
def test_a_faulty_constraint_is_named_before_any_step(constraint, message):
    env = SpacesEnv(OBSERVATIONS, ACTIONS)
    with pytest.raises(ValueError, match=f"`constraint`.*{message}"):
        small(env=env, constraint=constraint).learn(20)
    assert env.steps == 0


def test_a_fault_that_only_an_update_meets_is_named_and_leaves_the_weights_finite():
    model = small(env=SpacesEnv(OBSERVATIONS, ACTIONS)).learn(20)
    model.constraint = lambda _, actions: actions.where(actions < 5, th.nan)
    with pytest.raises(ValueError, match="`constraint` holds NaN"):
        model.train(1)
    assert np.isfinite(model.policy.parameters_to_vector()).all()


@pytest.mark.parametrize("algorithm", [NAF, PICNN, WireFitting])
def test_the_baselines_that_do_not_sample_refuse_it(algorithm):
    with pytest.raises(ValueError, match=f"{algorithm.name}Policy takes no `constraint`"):
        small(algorithm, constraint=in_window)
