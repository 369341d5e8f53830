"""The deterministic policy as a program of its own, from raw observations to actions in the environment's units."""

import copy
from pathlib import Path
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.type_aliases import PyTorchObs
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper, VecNormalize, VecTransposeImage, unwrap_vec_wrapper
from torch import nn
from torch.utils import _pytree as pytree

from sb3_actor_expert.common.algorithm import ContinuousQLearning
from sb3_actor_expert.common.saving.files import atomic_write


class _InputPart(nn.Module):
    """Does to an observation, or to one key of it, what the ``VecEnv`` wrappers do."""

    mean: th.Tensor
    std: th.Tensor

    def __init__(self, space: spaces.Space, key: str | None, env: VecEnv | None):
        super().__init__()
        transposer = unwrap_vec_wrapper(env, VecTransposeImage) if env else None
        self.transpose = transposer is not None and is_image_space(space) and _part(transposer, key).shape != space.shape
        self.example = th.as_tensor(np.zeros((2, *space.shape), space.dtype))  # type: ignore[misc]
        if self.transpose:
            self.example = self.example.permute(0, 2, 3, 1).contiguous()

        self.clip = None
        normalizer = unwrap_vec_wrapper(env, VecNormalize) if env else None
        if (
            isinstance(normalizer, VecNormalize)
            and normalizer.norm_obs
            and (key is None or key in (normalizer.norm_obs_keys or ()))
        ):
            statistics: Any = normalizer.obs_rms if key is None else normalizer.obs_rms[key]  # type: ignore[index]
            if statistics.mean.shape != space.shape:
                raise ValueError("Cannot export: a wrapper between VecNormalize and the model changes the observation's shape")
            self.clip = normalizer.clip_obs
            self.register_buffer("mean", th.tensor(statistics.mean))
            self.register_buffer("std", th.tensor(np.sqrt(statistics.var + normalizer.epsilon)))

    def forward(self, obs: th.Tensor) -> th.Tensor:
        if self.clip is not None:
            obs = ((obs - self.mean) / self.std).clamp(-self.clip, self.clip).float()
        return self.reorder(obs)

    def reorder(self, obs: th.Tensor) -> th.Tensor:
        return obs.permute(0, 3, 1, 2) if self.transpose else obs


def _part(wrapper: VecEnvWrapper, key: str | None) -> spaces.Space:
    """The space of one key, as the wrapper receives it."""
    space: Any = wrapper.venv.observation_space
    return space if key is None else space[key]


class _DeterministicPolicy(nn.Module):
    def __init__(self, model: ContinuousQLearning):
        super().__init__()
        if model.policy.not_exportable:
            raise NotImplementedError(f"{model.name} cannot be exported: {model.policy.not_exportable}")
        if model._trained_normalized and model.get_vec_normalize_env() is None:
            raise ValueError(
                "The model was trained under VecNormalize: load it with that environment, whose statistics it needs"
            )
        self.policy = copy.deepcopy(model.policy).cpu().requires_grad_(False)
        space = model.observation_space
        parts: dict[Any, spaces.Space] = space.spaces if isinstance(space, spaces.Dict) else {None: space}
        self.part_keys = list(parts)
        self.parts: Any = nn.ModuleList(_InputPart(part, key, model.get_env()) for key, part in parts.items())
        self.eval()

    def _join(self, parts: list[Any]) -> PyTorchObs:
        return parts[0] if self.part_keys == [None] else dict(zip(self.part_keys, parts, strict=True))

    def example(self) -> PyTorchObs:
        return self._join([part.example for part in self.parts])

    def forward(self, obs: Any) -> Any:
        raw = [obs if key is None else obs[key] for key in self.part_keys]
        seen = self._join([part(value) for part, value in zip(self.parts, raw, strict=True)])
        raw_obs = self._join([part.reorder(value) for part, value in zip(self.parts, raw, strict=True)])
        policy = self.policy
        scaled = policy.propose(seen, True, policy.projection(raw_obs))
        if policy.constraint is not None:
            return policy.constraint(raw_obs, scaled)[0]
        return policy.actions.unscale(scaled.reshape(-1, *policy.actions.shape))


def export_program(model: ContinuousQLearning) -> th.export.ExportedProgram:
    """
    The deterministic policy as a ``torch.export`` program on the CPU. ``program.module()(obs)`` gives the actions.

    ``obs`` is a batch of any size, or a dict of them, with the dtype of the observation space. The program does the work of
    ``VecNormalize`` and ``VecTransposeImage`` in the model's environment; a model with no environment takes channels first.
    """
    policy = _DeterministicPolicy(model)
    example = policy.example()
    batch = th.export.Dim.DYNAMIC
    return th.export.export(policy, (example,), dynamic_shapes=(pytree.tree_map(lambda _: {0: batch}, example),))


def export_onnx(model: ContinuousQLearning, path: str | Path) -> None:
    """
    Write :func:`export_program` as one ONNX file, with input ``obs`` (or the Dict's keys) and output ``action``.

    The parts of a Dict or a Tuple of actions are outputs with names such as ``action.valve`` and ``action.0``.
    """
    space = model.observation_space
    names = list(space.spaces) if isinstance(space, spaces.Dict) else ["obs"]
    program = th.onnx.export(
        export_program(model), input_names=names, output_names=_output_names(model.action_space, "action"), verbose=False
    )
    assert program is not None
    with atomic_write(path) as file:
        file.write(program.model_proto.SerializeToString())


def _output_names(space: spaces.Space, name: str) -> list[str]:
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        return [name]
    parts = space.items() if isinstance(space, spaces.Dict) else enumerate(space)
    return [leaf for key, part in parts for leaf in _output_names(part, f"{name}.{key}")]
