from collections.abc import Callable
from typing import Any

import torch as th
from gymnasium import spaces
from stable_baselines3.common.type_aliases import PyTorchObs
from torch import nn

from sb3_actor_expert.common import structure
from sb3_actor_expert.common.actions.space import Actions, constant_like, torch_dtype
from sb3_actor_expert.common.types import ConstraintFunction, Projection

_FAULTS = ("holds NaN", "is outside the action space")


class Constraint(nn.Module):
    """
    Applies a user's function, which works in the environment's units and structure, to scaled actions.

    :param function: Maps a batch of observations and a batch of actions to feasible actions
    """

    #: A feasible action may move this far, in scaled units, when it passes through the function again
    SETTLED = 0.05

    #: Which of ``_FAULTS`` each part has had. An update cannot raise, so it leaves them here.
    faults: th.Tensor

    def __init__(self, function: ConstraintFunction, observation_space: spaces.Space, actions: Actions):
        super().__init__()
        self.function, self.observation_space, self.actions = function, observation_space, actions
        self.parts = structure.leaves(actions.space, "The result of `constraint`")
        self.register_buffer("faults", th.zeros(len(self.parts), len(_FAULTS), dtype=th.bool), persistent=False)

    def forward(self, observations: PyTorchObs, scaled: th.Tensor) -> tuple[Any, th.Tensor]:
        """The feasible actions in the environment's units, and their faults, for flat actions (states, dimensions)."""
        n_states = scaled.shape[0]
        # Copies, in case the function writes to them. A buffer gives a Discrete observation an extra axis.
        observations = structure.map_parts(
            lambda obs, space: obs.reshape(n_states, *space.shape).clone(), observations, self.observation_space
        )
        proposed = self.actions.unscale(scaled.reshape(n_states, *self.actions.shape))
        results = structure.flatten(self.actions.space, self.function(observations, proposed), "The result of `constraint`")
        checked = [_within_space(result, n_states, *part) for result, part in zip(results, self.parts, strict=True)]
        feasible, faults = zip(*checked, strict=True)
        return structure.unflatten(self.actions.space, iter(feasible)), th.stack(faults)

    def apply_checked(self, observations: PyTorchObs, scaled: th.Tensor) -> Any:
        """The feasible actions as arrays. These go to the environment as they are, since scaling would round them."""
        feasible, faults = self(observations, scaled)
        if scaled.isnan().any():
            raise ValueError("The policy's action is NaN: training has diverged")
        self._raise(faults, lambda: f", for the observations {observations}")
        return structure.map_parts(lambda part: part.detach().cpu().numpy(), feasible)

    def projection(self, observations: PyTorchObs) -> Projection:
        """The constraint in these states, on scaled actions (..., states, dimensions)."""

        def project(scaled: th.Tensor) -> th.Tensor:
            rows = self.actions.clip(scaled).flatten(0, -2)
            n_each = rows.shape[0] // scaled.shape[-2]
            repeated = structure.map_parts(lambda obs: obs.expand(n_each, *obs.shape).flatten(0, 1), observations)
            feasible, faults = self(repeated, rows)
            if not th.compiler.is_exporting():
                self.faults.logical_or_(faults & ~rows.isnan().any())
            return self.actions.scale(feasible).float().reshape(scaled.shape)

        return project

    def raise_faults(self) -> None:
        """Report what went wrong in the projections since the last call."""
        faults = self.faults.clone()
        self.faults.zero_()
        self._raise(faults, lambda: ", for an action that was tried out")

    @th.no_grad()
    def check(self, observations: PyTorchObs, scaled: th.Tensor) -> None:
        """Try the function on actions (trials, states, dimensions), and raise what is wrong with it."""
        project = self.projection(observations)
        once = project(scaled)
        self.raise_faults()
        # The Actor is fitted to the results, and its actions then pass through the function again
        if (project(once) - once).abs().max() > self.SETTLED:
            raise ValueError("`constraint` must leave a feasible action as it is, but it changed one of its own results")

    def _raise(self, faults: th.Tensor, describe_inputs: Callable[[], str]) -> None:
        for part, fault in faults.nonzero().tolist():
            raise ValueError(f"{self.parts[part][0]} {_FAULTS[fault]}{describe_inputs()}")


def _within_space(result: Any, n_states: int, name: str, space: Any) -> tuple[th.Tensor, th.Tensor]:
    """One part of a result, made valid whatever it was, and which of ``_FAULTS`` it had."""
    if not isinstance(result, th.Tensor):
        raise ValueError(f"{name} must be a tensor, not a {type(result).__name__}")
    if result.shape != (n_states, *space.shape):
        raise ValueError(f"{name} has the shape {tuple(result.shape)}, but must have {(n_states, *space.shape)}")
    dtype = torch_dtype(space.dtype)
    low, high = (constant_like(result, bound) for bound in structure.bounds(space))
    numbers = result.detach().to(th.promote_types(th.promote_types(result.dtype, dtype), th.float32))
    valid = numbers.nan_to_num(0).maximum(low).minimum(high).to(dtype)
    is_outside = (numbers - valid).abs() > constant_like(result, structure.rounding_tolerance(space))
    return valid, th.stack([numbers.isnan().any(), is_outside.any()])
