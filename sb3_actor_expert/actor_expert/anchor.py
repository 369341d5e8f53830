"""
Improves on the actions in the data without leaving them.

Where the data has not tried an action, the Expert's value of it is a guess, and ranking would pick the luckiest guess.
So here the only candidate is the logged action. It counts for more the higher it ranks beside the Actor's own.
"""

import math

import torch as th

from sb3_actor_expert.actor_expert.policies import ActorExpertPolicy
from sb3_actor_expert.common.actions.search import direction, gradient, root_mean_square
from sb3_actor_expert.common.data.batch import Batch
from sb3_actor_expert.common.networks import row_of_largest
from sb3_actor_expert.common.types import Scalar

#: A logged action counts e times as much for each 1 / SHARPNESS standard deviations of advantage, up to a limit in them
SHARPNESS, MAX_ADVANTAGE = 0.5, 2.0
#: A logged action climbs Q by this share of its distance from the Actor's nearest component. So the policy moves only as
#: far as the data varies, and a controller that never varies is copied.
REACH = 0.5
#: Both weaken where advantages are under this share of the value scale. A log without failures shows only such small
#: gains, and not that chasing them ends in a fall.
CLEAR_ADVANTAGE = 0.015


def anchor_loss(policy: ActorExpertPolicy, batch: Batch, features: th.Tensor, pessimism: Scalar) -> th.Tensor:
    """With one candidate a state, the whole batch can train the Actor."""
    actor, expert, logged = policy.actor, policy.critic, batch.actions.float()[None]
    actor_features, features = policy.actor_step_features(batch.observations, features)
    mixture = actor.mixture(actor_features)
    project = policy.projection(batch.raw_observations[0])
    with th.no_grad():
        q = expert.q_function(features, pessimism)
        advantages = (q(logged) - q(project(row_of_largest(mixture.log_weights, mixture.modes)[None])))[0]
        spread = advantages.std(correction=0)
        advantages, confidence = (advantages - advantages.mean()) / (spread + 1e-20), (spread / CLEAR_ADVANTAGE).clamp(max=1)
        scores = confidence * SHARPNESS * advantages.clamp(max=MAX_ADVANTAGE)
        weights = (scores if batch.is_anchor is None else scores.where(batch.is_anchor[:, 0], -math.inf)).softmax(dim=0)

        n_continuous = mixture.means.shape[2]
        distances = root_mean_square(logged[0, :, None, :n_continuous] - mixture.means, n_continuous).amin(dim=1)
        targets = project(logged + confidence * REACH * distances * direction(gradient(q, logged), n_continuous))
    return -(weights * mixture.log_prob(targets)).sum()
