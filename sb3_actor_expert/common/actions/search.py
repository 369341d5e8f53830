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
    decay: Scalar = 0.0,
) -> th.Tensor:
    """
    Algorithm 3's gradient ascent on Q.

    :param project: Gives the nearest valid actions, after each step
    :param normalize: Divide each action's gradient by its root mean square, so that ``step_size`` is a distance
    :param decay: Each step also pulls the action towards zero, by this times ``step_size``, along the directions in which
        Q does not change. In many dimensions Q says little about most directions, and they would drift to the bounds.
    """
    for _ in range(n_steps):
        with th.enable_grad():
            actions = actions.detach().requires_grad_()
            (gradient,) = th.autograd.grad(q(actions).sum(), actions)
        actions = actions.detach()
        direction = gradient / (gradient.square().mean(dim=2, keepdim=True).sqrt() + 1e-20)
        sideways = actions - (actions * direction).mean(dim=2, keepdim=True) * direction
        actions = project(actions + step_size * ((direction if normalize else gradient) - decay * sideways))
    return actions
