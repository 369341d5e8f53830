import copy
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from torch import nn

from sb3_actor_expert.common import structure
from sb3_actor_expert.common.actions.hybrid import make_actions
from sb3_actor_expert.common.algorithm import ContinuousQLearning
from sb3_actor_expert.common.normalization import Standardizer
from sb3_actor_expert.export.wrappers import Scaling, WrappedPart


class _FixedStandardizer(nn.Module):
    def __init__(self, standardizer: Standardizer, input_dtype: th.dtype):
        super().__init__()
        self.scale = Scaling(standardizer.center, standardizer.inverse_spread, input_dtype)
        self.standardizer = standardizer.float()

    def forward(self, obs: th.Tensor) -> th.Tensor:
        return self.standardizer.compress(self.scale(obs))


class DeterministicPolicy(nn.Module):
    """:func:`export_program` describes its arguments, its inputs and its outputs."""

    def __init__(self, model: ContinuousQLearning, keep_float64: bool):
        super().__init__()
        if model.policy.not_exportable:
            raise NotImplementedError(f"{model.name} cannot be exported: {model.policy.not_exportable}")
        if model._trained_normalized and model.get_vec_normalize_env() is None:
            raise ValueError(
                "The model was trained under VecNormalize: load it with that environment, whose statistics it needs"
            )
        space = model.observation_space
        spaces_by_key: dict[Any, spaces.Space] = space.spaces if isinstance(space, spaces.Dict) else {None: space}
        parts = {key: WrappedPart(part, key, model.get_env(), keep_float64) for key, part in spaces_by_key.items()}
        self.part_keys = list(parts)
        self.parts: Any = nn.ModuleList(parts.values())
        self.has_history = any(part.stack_axis is not None for part in parts.values())

        self.policy = policy = copy.deepcopy(model.policy).cpu().requires_grad_(False)
        normalizer: Any = policy.critic.normalizer
        for index, key in enumerate(normalizer.box_keys):
            part = parts.get(key) or parts[None]
            seen, _, _ = part(part.example, part.example_history)
            normalizer.standardizers[index] = _FixedStandardizer(normalizer.standardizers[index], seen.dtype)
        if not keep_float64:
            policy.actions = make_actions(_as_float32(model.action_space))
            policy.set_constraint(model.constraint)
        self.eval()

    def _join(self, parts: Any) -> Any:
        return parts[0] if self.part_keys == [None] else dict(zip(self.part_keys, parts, strict=True))

    def _split(self, whole: Any) -> list[Any]:
        return [whole if key is None or whole is None else whole[key] for key in self.part_keys]

    def examples(self) -> tuple[Any, ...]:
        names = ["example", "example_history"] if self.has_history else ["example"]
        return tuple(self._join([getattr(part, name) for part in self.parts]) for name in names)

    def forward(self, obs: Any, history: Any = None) -> Any:
        results = (part(*inputs) for part, *inputs in zip(self.parts, self._split(obs), self._split(history), strict=True))
        seen, raw_obs, next_history = map(self._join, zip(*results, strict=True))
        policy = self.policy
        scaled = policy.propose(seen, True, policy.projection(raw_obs))
        if policy.constraint is None:
            actions = policy.actions.unscale(scaled.reshape(-1, *policy.actions.shape))
        else:
            actions, _ = policy.constraint(raw_obs, scaled)
        return (actions, next_history) if self.has_history else actions


def _as_float32(space: Any) -> Any:
    if isinstance(space, spaces.Dict):
        return spaces.Dict([(key, _as_float32(part)) for key, part in space.items()])
    if isinstance(space, spaces.Tuple):
        return spaces.Tuple(map(_as_float32, space))
    return spaces.Box(np.float32(space.low), np.float32(space.high)) if space.dtype == np.float64 else space


class _Program(th.export.ExportedProgram):
    """torch's own takes only the kind of dict that it was exported with, in the same order."""

    part_keys: list[Any]

    def module(self, *args: Any, **kwargs: Any) -> Any:
        def as_dicts(_: nn.Module, inputs: tuple) -> tuple:
            return tuple({key: x[key] for key in self.part_keys} if isinstance(x, Mapping) else x for x in inputs)

        module = super().module(*args, **kwargs)
        module.register_forward_pre_hook(as_dicts, prepend=True)
        return module


def export_program(model: ContinuousQLearning, keep_float64: bool = True) -> th.export.ExportedProgram:
    """
    The deterministic policy as a ``torch.export`` program on the CPU. ``program.module()(obs)`` gives the actions.

    ``obs`` is a batch of any size, or a dict of them. The program does the work of ``VecNormalize`` and
    ``VecTransposeImage`` in the model's environment; a model with no environment takes channels first.
    If that environment stacks frames, the call is ``actions, history = program.module()(frames, history)``.

    :param keep_float64: Whether inputs and outputs have their space's dtype even if it is float64. Otherwise they are float32.
    """
    policy = DeterministicPolicy(model, keep_float64)
    examples = policy.examples()
    shapes = structure.map_parts(lambda _: {0: th.export.Dim.DYNAMIC}, examples)
    program: Any = th.export.export(policy, examples, dynamic_shapes=shapes)
    program.__class__, program.part_keys = _Program, policy.part_keys
    return program
