"""
The elite actions of the cross-entropy method: the poster's Algorithms 2 and 3.

Actions are (candidates, states, action dimensions), and a ``QFunction`` maps them to values (candidates, states).
"""

import math
from collections.abc import Callable

import torch as th

from sb3_actor_expert.common.normalization import Scalar

QFunction = Callable[[th.Tensor], th.Tensor]


def count_elites(n_candidates: int, elite_fraction: float) -> int:
    """ceil(rho N). Rounding first keeps 0.28 x 25, which is 7.000000000000001, at 7."""
    return max(math.ceil(round(elite_fraction * n_candidates, 9)), 1)


def select_elites(values: th.Tensor, candidates: th.Tensor, n_elites: int) -> tuple[th.Tensor, th.Tensor]:
    """Algorithm 2: the values and the actions of each state's best candidates, best first."""
    elite_values, order = values.topk(n_elites, dim=0)
    return elite_values, candidates.take_along_dim(order.unsqueeze(2), dim=0)


def ascend(q: QFunction, actions: th.Tensor, n_steps: int, step_size: Scalar, normalize: bool) -> th.Tensor:
    """
    Algorithm 3's gradient ascent on Q, inside [-1, 1].

    :param normalize: Divide each action's gradient by its root mean square, so that ``step_size`` is a distance
    """
    for _ in range(n_steps):
        with th.enable_grad():
            actions = actions.detach().requires_grad_()
            (gradient,) = th.autograd.grad(q(actions).sum(), actions)
        if normalize:
            gradient = gradient / (gradient.square().mean(dim=2, keepdim=True).sqrt() + 1e-20)
        actions = (actions.detach() + step_size * gradient).clamp(-1, 1)
    return actions
