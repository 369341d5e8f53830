"""
Keeps a controller from ringing while it holds a set point.

A plant filters out an action that alternates from step to step, so Q barely sees it, but an actuator wears.
"""

import torch as th

from sb3_actor_expert.common.actions.search import mean_slope
from sb3_actor_expert.common.critic import Critic, Transitions
from sb3_actor_expert.common.types import QFunction, Scalar

#: A state is held while a step changes its features by less than this share of their standard deviation,
#: and its value by less than this share of what the batch's steps do on average
HOLDING_SHARE = 0.5


def prefer_steady(q: QFunction, expert: Critic, transitions: Transitions, n: int, strength: Scalar) -> QFunction:
    """
    ``q`` of the first ``n`` states, less a cost on differing from the next action in those that are being held.

    The cost is relative to the mean slope of Q, so it decides only where Q is flat. It is zero for an action that is held
    too, so it does not shift the set point.
    """
    features, next_features = transitions.features[:n], transitions.next_features[:n]
    actions, next_actions = transitions.actions[None, :n], transitions.next_actions[None, :n]
    moves = ((next_features - features).square().mean(dim=1) / transitions.features.var(dim=0, correction=0).mean()).sqrt()
    gains = expert.values(th.cat([next_features, features]), th.cat([next_actions, actions], dim=1)).mean(dim=0).view(2, -1)
    gains = gains.diff(dim=0)[0].abs()
    held = _smallness(moves) * _smallness(gains / gains.mean()) * (transitions.discounts[:n] > 0)

    weights = strength * mean_slope(q, actions) * held
    return lambda candidates: q(candidates) - weights * (candidates - next_actions).square().sum(dim=2)


def _smallness(shares: th.Tensor) -> th.Tensor:
    """From 1 for no change to 0 for one of ``HOLDING_SHARE``. A batch in which nothing varies gives 0."""
    return (1 - (shares / HOLDING_SHARE).square()).nan_to_num(0).clamp(min=0)
