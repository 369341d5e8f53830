import math
from dataclasses import dataclass

import torch as th


@dataclass(frozen=True)
class GaussianMixture:
    """
    A mixture of diagonal Gaussians for each state.

    ``torch.distributions`` has the same, but it takes several times as long to build and to sample,
    and its sampler reads values back from the device.
    """

    #: (states, components)
    log_weights: th.Tensor
    #: (states, components, continuous entries)
    means: th.Tensor
    #: (states, components, continuous entries)
    stds: th.Tensor

    @property
    def modes(self) -> th.Tensor:
        """The likeliest action (states, components, action dimensions) of each component."""
        return self.means

    def sample(self, n_samples: int) -> th.Tensor:
        """Draw actions (samples, states, action dimensions)."""
        n_states, _, n_continuous = self.means.shape
        shares = th.rand(n_samples, n_states, 1, device=self.means.device)
        return self.sample_with(shares, th.randn(n_samples, n_states, n_continuous, device=shares.device))

    def sample_with(self, shares: th.Tensor, noise: th.Tensor) -> th.Tensor:
        """
        The samples that given random numbers stand for.

        :param shares: Uniform on [0, 1), which choose the components (samples, states, 1)
        :param noise: Standard normal (samples, states, continuous entries)
        """
        components = _choose(self.log_weights, shares)
        return self._sample_components(th.arange(self.means.shape[0], device=noise.device), components, noise)

    def _sample_components(self, states: th.Tensor, components: th.Tensor, noise: th.Tensor) -> th.Tensor:
        return self.means[states, components] + self.stds[states, components] * noise

    def log_prob(self, actions: th.Tensor, among: th.Tensor | None = None) -> th.Tensor:
        """
        The log density (samples, states) of actions (samples, states, action dimensions).

        :param among: Which components count for each action (samples, states, components). By default all do.
        """
        joint = self.log_weights + self.component_log_probs(actions)
        return (joint if among is None else joint.where(among, -math.inf)).logsumexp(dim=2)

    def component_log_probs(self, actions: th.Tensor) -> th.Tensor:
        """The log density (samples, states, components) of actions under each component alone."""
        errors = (actions.unsqueeze(2) - self.means) / self.stds
        return (-0.5 * errors.square() - self.stds.log() - 0.5 * math.log(2 * math.pi)).sum(dim=3)


@dataclass(frozen=True)
class HybridMixture(GaussianMixture):
    """
    Each component also has a categorical distribution for each discrete entry.

    Entries are independent within a component, so cost grows with their number. The components tie knobs to switches.
    """

    #: (states, components, discrete entries, choices)
    log_choices: th.Tensor

    @property
    def modes(self) -> th.Tensor:
        return th.cat([self.means, self.log_choices.max(dim=3).indices.float()], dim=2)

    def _sample_components(self, states: th.Tensor, components: th.Tensor, noise: th.Tensor) -> th.Tensor:
        log_choices = self.log_choices[states, components]
        choices = _choose(log_choices, th.rand_like(log_choices[..., :1]))
        return th.cat([super()._sample_components(states, components, noise), choices.float()], dim=2)

    def component_log_probs(self, actions: th.Tensor) -> th.Tensor:
        continuous, choices = actions.tensor_split([self.means.shape[2]], dim=2)
        is_chosen = choices[:, :, None, :, None] == th.arange(self.log_choices.shape[3], device=actions.device)
        return super().component_log_probs(continuous) + self.log_choices.where(is_chosen, 0.0).sum(dim=(3, 4))


def _choose(log_probabilities: th.Tensor, shares: th.Tensor) -> th.Tensor:
    """The index along the last axis in whose slice of [0, 1) each share falls."""
    return (shares > log_probabilities[..., :-1].exp().cumsum(dim=-1)).sum(dim=-1)
