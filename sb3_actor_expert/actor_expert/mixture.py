import math
from typing import NamedTuple

import torch as th


class GaussianMixture(NamedTuple):
    """
    A mixture of diagonal Gaussians for each state.

    ``torch.distributions`` has the same, but it takes several times as long to build and to sample,
    and its sampler reads values back from the device.
    """

    #: (states, components)
    log_weights: th.Tensor
    #: (states, components, action dimensions)
    means: th.Tensor
    #: (states, components, action dimensions)
    stds: th.Tensor

    def sample(self, n_samples: int) -> th.Tensor:
        """Draw actions (samples, states, action dimensions)."""
        n_states, _, action_dim = self.means.shape
        thresholds = self.log_weights[:, :-1].exp().cumsum(dim=1)
        chosen = (th.rand(n_samples, n_states, 1, device=self.means.device) > thresholds).sum(dim=2)
        states = th.arange(n_states, device=chosen.device)
        noise = th.randn(n_samples, n_states, action_dim, device=chosen.device)
        return self.means[states, chosen] + self.stds[states, chosen] * noise

    def log_prob(self, actions: th.Tensor, among: th.Tensor | None = None) -> th.Tensor:
        """
        The log density (samples, states) of actions (samples, states, action dimensions).

        :param among: Which components count for each action (samples, states, components). By default all do.
        """
        errors = (actions.unsqueeze(2) - self.means) / self.stds
        log_densities = (-0.5 * errors.square() - self.stds.log() - 0.5 * math.log(2 * math.pi)).sum(dim=3)
        joint = self.log_weights + log_densities
        return (joint if among is None else joint.where(among, -math.inf)).logsumexp(dim=2)
