"""How the Expert's outputs (critics, outputs, rows) stand for values, and their losses. Both are (critics, rows)."""

import torch as th
from torch import nn

from sb3_actor_expert.common.arguments import check_int


class ScalarValue(nn.Module):
    """One output, trained by squared error."""

    n_outputs = 1

    def value(self, outputs: th.Tensor) -> th.Tensor:
        return outputs[:, 0]

    def loss(self, outputs: th.Tensor, targets: th.Tensor) -> th.Tensor:
        return (self.value(outputs) - targets).square()


class CategoricalValue(nn.Module):
    """
    Logits over even bins on [-1, 1], trained by cross-entropy to a Gaussian around the target.

    This is the histogram loss, HL-Gauss, of Farebrother et al. (2024), https://arxiv.org/abs/2403.03950

    :param n_bins: Number of bins
    """

    #: The Gaussian's standard deviation, in bins
    SMOOTHING = 0.75
    #: With fewer, the Gaussian around an extreme target would run off the end and bias its value
    MIN_BINS = 21

    bins: th.Tensor

    def __init__(self, n_bins: int):
        super().__init__()
        self.n_outputs = check_int("n_bins", n_bins, low=self.MIN_BINS)
        self.register_buffer("bins", th.linspace(-1, 1, self.n_outputs).unsqueeze(1), persistent=False)

    def value(self, outputs: th.Tensor) -> th.Tensor:
        return (outputs.softmax(dim=1) * self.bins).sum(dim=1)

    def loss(self, outputs: th.Tensor, targets: th.Tensor) -> th.Tensor:
        # A target is outside [-1, 1] only for the few updates that the value scale takes to reach it
        distances = (targets.clamp(-1, 1) - self.bins) * (self.n_outputs - 1) / 2
        # The floor keeps far bins from underflowing to denormal numbers, on which CPUs crawl
        wanted = (-0.5 * (distances / self.SMOOTHING).square()).clamp(min=-30).softmax(dim=0)
        return -(wanted * outputs.log_softmax(dim=1)).sum(dim=1)
