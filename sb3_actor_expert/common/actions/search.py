"""
The elite actions of the cross-entropy method: the poster's Algorithms 2 and 3.

Actions are (candidates, states, action dimensions), and a ``QFunction`` maps them to values (candidates, states).
"""

import math

import torch as th

from sb3_actor_expert.common.types import Projection, QFunction, Scalar


def count_elites(n_candidates: int, elite_fraction: float) -> int:
    """ceil(rho N). Rounding first keeps 0.28 x 25, which is 7.000000000000001, at 7."""
    return max(math.ceil(round(elite_fraction * n_candidates, 9)), 1)


def select_elites(values: th.Tensor, candidates: th.Tensor, n_elites: int) -> tuple[th.Tensor, th.Tensor]:
    """Algorithm 2: the values and the actions of each state's best candidates, best first."""
    elite_values, order = values.topk(n_elites, dim=0)
    return elite_values, candidates.gather(0, order.unsqueeze(2).expand(-1, -1, candidates.shape[2]))


def ascend(
    q: QFunction, actions: th.Tensor, project: Projection, n_steps: int, step_size: Scalar, n_continuous: int | None
) -> th.Tensor:
    """
    Algorithm 3's gradient ascent on Q.

    :param project: Gives the feasible actions from which each step starts. The last step may end outside them.
    :param n_continuous: If given, divide each action's gradient by its root mean square over that many entries,
        so that ``step_size`` is a distance
    """
    for _ in range(n_steps):
        actions = project(actions)
        slopes = gradient(q, actions)
        if n_continuous is not None:
            slopes = direction(slopes, n_continuous)
        actions = actions + step_size * slopes
    return actions


def gradient(q: QFunction, actions: th.Tensor) -> th.Tensor:
    with th.enable_grad():
        actions = actions.detach().requires_grad_()
        return th.autograd.grad(q(actions).sum(), actions)[0]


def direction(slopes: th.Tensor, n_continuous: int) -> th.Tensor:
    return slopes / (root_mean_square(slopes, n_continuous) + 1e-20)


def root_mean_square(vectors: th.Tensor, n_continuous: int) -> th.Tensor:
    """Along the last axis, whose entries past the continuous ones are zero."""
    return (vectors.square().sum(dim=-1, keepdim=True) / max(n_continuous, 1)).sqrt()


def share_a_peak(q: QFunction, actions: th.Tensor, values: th.Tensor, other: th.Tensor, n_continuous: int) -> th.Tensor:
    """
    Whether each of ``actions``, whose ``values`` are known, is on the same peak of Q as its state's ``other`` action.

    Halfway between two points on one concave peak, Q has made at least half of its rise from the lower to the higher.
    Between two peaks it sags. A quarter of the rise tells the two apart, with room for Q's roughness.
    Actions that differ in a discrete choice are never on one peak.

    :return: (actions, states)
    """
    other_values, midpoint_values = q(th.cat([other, (actions + other) / 2])).tensor_split([1])
    lower, higher = th.minimum(values, other_values), th.maximum(values, other_values)
    same_choices = (actions == other)[..., n_continuous:].all(dim=2)
    return same_choices & (midpoint_values >= lower.lerp(higher, 0.25))
