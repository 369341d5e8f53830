import torch as th
from torch import nn

from sb3_actor_expert.common.types import Scalar


class ValueScale(nn.Module):
    """
    Maps values in the reward's units to [-1, 1], an interval that holds every TD target that the buffer gives.

    Following the targets, and not the returns, keeps values beyond a time limit in range. The interval moves slowly
    enough for the network to follow, and the target network has its own, Polyak-averaged like its weights.

    :param enabled: If False, values stay in the reward's units
    """

    #: Room beyond the extreme targets, as a factor on the distance between them
    HEADROOM = 1.3
    #: An extreme within this factor of a batch's own is kept. Shrinking drags every value along, so it must be worth it.
    SLACK = 2.0
    #: The share of the way to its goal that the interval moves at each update, even if tau is 0
    MIN_RATE = 0.01
    #: Keeps an empty interval, and gamma = 1, from dividing by zero
    MIN_RADIUS, MIN_ONE_MINUS_GAMMA = 1e-30, 1e-9

    center_and_radius: th.Tensor
    # How far the rewards, and the targets, have reached below zero and above it. Both distances are positive.
    extreme_rewards: th.Tensor
    extreme_targets: th.Tensor

    def __init__(self, enabled: bool):
        super().__init__()
        self.enabled = enabled
        self.register_buffer("center_and_radius", th.tensor([0.0, 0.0 if enabled else 1.0]))
        self.register_buffer("extreme_rewards", th.zeros(2))
        self.register_buffer("extreme_targets", th.zeros(2))

    def normalize(self, values: th.Tensor) -> th.Tensor:
        center, radius = self.center_and_radius
        return (values - center) / radius.clamp(min=self.MIN_RADIUS)

    def denormalize(self, values: th.Tensor) -> th.Tensor:
        center, radius = self.center_and_radius
        return center + radius * values

    def update(self, rewards: th.Tensor, targets: th.Tensor, gamma: Scalar, tau: Scalar, forgetting: Scalar) -> th.Tensor:
        """
        Make room for a batch of targets. Return them within the bounds that the rewards put on any value.

        :param forgetting: The share by which the extremes shrink, unless this batch renews them
        """
        if not self.enabled:
            return targets
        self.extreme_rewards.mul_(1 - forgetting).clamp_(min=th.stack([-rewards, rewards]).amax(1))
        # A target beyond these is pure error, which would otherwise push the interval out for ever
        below, above = self.extreme_rewards / (1 - gamma + self.MIN_ONE_MINUS_GAMMA)
        targets = targets.clamp(-below, above)
        reach = th.stack([-targets, targets]).amax(1)
        shrunk = (self.extreme_targets * (1 - forgetting)).maximum(self.SLACK * reach)
        self.extreme_targets.clamp_(max=shrunk).clamp_(min=reach)
        below, above = self.extreme_targets
        self.move_towards(
            th.stack([above - below, self.HEADROOM * (above + below)]) / 2, self.MIN_RATE + (1 - self.MIN_RATE) * tau
        )
        return targets

    def move_towards(self, center_and_radius: th.Tensor, rate: Scalar) -> None:
        """Move the interval towards another. An empty one has nothing to preserve, and jumps."""
        self.center_and_radius.lerp_(center_and_radius, th.where(self.center_and_radius[1] > 0, rate, 1.0))
