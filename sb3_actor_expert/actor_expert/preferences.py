"""What the Actor prefers where Q does not clearly prefer anything, and which states it attends to."""

from typing import NamedTuple

import torch as th

from sb3_actor_expert.common.actions.search import root_mean_square
from sb3_actor_expert.common.critic import Critic, Transitions
from sb3_actor_expert.common.types import QFunction, Scalar

#: A state is held while a step changes its features by less than this share of their standard deviation,
#: and its value by less than this share of what the batch's steps do on average
HOLDING_SHARE = 0.5
#: No state counts for more than this many times the average, or for less than its inverse
MAX_WEIGHT = 4
#: The cost of leaving a logged action when the anchor is half gone, relative to the mean slope of Q
TETHER = 3.0


class Preferences(NamedTuple):
    """What is known of each state. A preference is a cost that is taken off Q."""

    n_continuous: int
    #: (1, states, action dimensions)
    next_actions: th.Tensor
    #: How steep Q is
    slopes: th.Tensor
    #: From 0 to 1, how nearly the state is being held
    held: th.Tensor
    #: How far the Experts differ on the slope of Q
    doubt: th.Tensor

    @classmethod
    def measure(cls, expert: Critic, n_critics: int, transitions: Transitions, n: int) -> Preferences:
        """For the first ``n`` states."""
        features, next_features = transitions.features[:n].detach(), transitions.next_features[:n]
        n_continuous, next_actions = expert.actions.n_continuous, transitions.next_actions[None, :n]
        with th.enable_grad():
            # A copy of the actions for each Expert, so that one backward pass gives all their slopes
            actions = transitions.actions[:n].repeat(n_critics, 1, 1).requires_grad_()
            values = (expert.values(features, actions) * th.eye(n_critics, device=actions.device)[..., None]).sum(dim=1)
            (slopes,) = th.autograd.grad(values.sum(), actions)
        slope = slopes.mean(dim=0)
        doubt = root_mean_square(slopes - slope, n_continuous).mean(dim=0)[:, 0]

        variance = transitions.features.var(dim=0, correction=0).mean()
        moves = ((next_features - features).square().mean(dim=1) / variance).sqrt()
        gains = (expert.values(next_features, next_actions)[:, 0] - values).mean(dim=0).abs()
        held = _smallness(moves) * _smallness(gains / gains.mean()) * (transitions.discounts[:n] > 0)
        return cls(n_continuous, next_actions, root_mean_square(slope, n_continuous)[:, 0], held, doubt)

    def steady(self, q: QFunction, strength: Scalar) -> QFunction:
        """
        Keeps a controller from ringing while it holds a set point, by a cost on differing from the next action.

        A plant filters out an action that alternates from step to step, so Q barely sees it, but an actuator wears.
        The cost is zero for an action that is held too, so it does not shift the set point.
        """
        return lambda actions: (
            q(actions) - strength * self.slopes.mean() * self.held * self._square(actions - self.next_actions)
        )

    def small(self, q: QFunction, strength: Scalar) -> QFunction:
        """
        Keeps errors in the slope of Q from driving actions to their bounds, by a pull to the centre as strong as the errors.

        It vanishes as the Experts come to agree, so a best action on a bound is still reached.
        """
        return lambda actions: q(actions) - strength * self.doubt * self._square(actions) / 2

    def tethered(self, q: QFunction, logged: th.Tensor, anchor: Scalar) -> QFunction:
        """Lets a policy that started from data move out slowly, by a cost on leaving the logged action that fades."""
        strength = TETHER * self.slopes.mean() * anchor / (1.01 - anchor)
        return lambda actions: q(actions) - strength * self._square(actions - logged)

    def state_weights(self, focus: Scalar) -> th.Tensor:
        """Ranking gives every state an elite, even where the action hardly matters. A small Actor cannot fit them all."""
        weights = (self.slopes / self.slopes.mean()).nan_to_num(1).clamp(1 / MAX_WEIGHT, MAX_WEIGHT)
        return 1 + focus * (weights - 1)

    def _square(self, actions: th.Tensor) -> th.Tensor:
        return actions[..., : self.n_continuous].square().sum(dim=2)


def _smallness(shares: th.Tensor) -> th.Tensor:
    """From 1 for no change to 0 for one of ``HOLDING_SHARE``. A batch in which nothing varies gives 0."""
    return (1 - (shares / HOLDING_SHARE).square()).nan_to_num(0).clamp(min=0)
