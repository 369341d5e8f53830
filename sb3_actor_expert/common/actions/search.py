"""
The elite actions of the cross-entropy method: the poster's Algorithms 2 and 3.

Actions are (candidates, states, action dimensions), and a ``QFunction`` maps them to values (candidates, states).
"""

import math
from collections.abc import Callable

import torch as th

from sb3_actor_expert.common.types import QFunction, Scalar


def count_elites(n_candidates: int, elite_fraction: float) -> int:
    """ceil(rho N). Rounding first keeps 0.28 x 25, which is 7.000000000000001, at 7."""
    return max(math.ceil(round(elite_fraction * n_candidates, 9)), 1)


def select_elites(values: th.Tensor, candidates: th.Tensor, n_elites: int) -> tuple[th.Tensor, th.Tensor]:
    """Algorithm 2: the values and the actions of each state's best candidates, best first."""
    elite_values, order = values.topk(n_elites, dim=0)
    return elite_values, candidates.gather(0, order.unsqueeze(2).expand(-1, -1, candidates.shape[2]))


def ascend(
    q: QFunction,
    actions: th.Tensor,
    project: Callable[[th.Tensor], th.Tensor],
    n_steps: int,
    step_size: Scalar,
    normalize: bool,
) -> th.Tensor:
    """
    Algorithm 3's gradient ascent on Q.

    :param project: Gives the nearest valid actions, after each step
    :param normalize: Divide each action's gradient by its root mean square, so that ``step_size`` is a distance
    """
    for _ in range(n_steps):
        gradient = _gradient(q, actions)
        actions = project(actions + step_size * (gradient / (_root_mean_square(gradient) + 1e-20) if normalize else gradient))
    return actions


def mean_slope(q: QFunction, actions: th.Tensor) -> th.Tensor:
    """How steep Q is at these actions, on average over the states."""
    return _root_mean_square(_gradient(q, actions)).mean()


def _gradient(q: QFunction, actions: th.Tensor) -> th.Tensor:
    with th.enable_grad():
        actions = actions.detach().requires_grad_()
        return th.autograd.grad(q(actions).sum(), actions)[0]


def _root_mean_square(gradient: th.Tensor) -> th.Tensor:
    return gradient.square().mean(dim=2, keepdim=True).sqrt()


def share_a_peak(q: QFunction, actions: th.Tensor, values: th.Tensor, others: th.Tensor) -> th.Tensor:
    """
    Whether each of ``actions``, whose ``values`` are known, is on the same peak of Q as each of ``others``.

    Halfway between two points on one concave peak, Q has made at least half of its rise from the lower to the higher.
    Between two peaks it sags. A quarter of the rise tells the two apart, with room for Q's roughness.

    :return: (actions, others, states)
    """
    midpoints = (actions.unsqueeze(1) + others) / 2
    other_values, midpoint_values = q(th.cat([others, midpoints.flatten(0, 1)])).tensor_split([len(others)])
    lower, higher = th.minimum(values.unsqueeze(1), other_values), th.maximum(values.unsqueeze(1), other_values)
    return midpoint_values.view_as(lower) >= lower.lerp(higher, 0.25)
