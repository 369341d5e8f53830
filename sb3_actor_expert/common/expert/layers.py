"""The Expert's layers. Each holds the weights of all the critics, and activations are (critics, units, rows)."""

import math

import torch as th
import torch.nn.functional as F
from torch import nn

from sb3_actor_expert.common.types import Product, Scalar


class EnsembleLayer(nn.Module):
    """One linear layer of every critic, optionally with batch norm. It costs one batched product and one batch norm."""

    #: As in torch's batch norm
    MOMENTUM, EPSILON = 0.1, 1e-5

    running_mean: th.Tensor
    running_var: th.Tensor

    def __init__(self, n_critics: int, n_inputs: int, n_outputs: int, batch_norm: bool):
        super().__init__()
        self.batch_norm = batch_norm
        bound = 1 / math.sqrt(n_inputs)
        self.weight = nn.Parameter(th.empty(n_critics, n_outputs, n_inputs).uniform_(-bound, bound))
        self.bias = nn.Parameter(th.zeros(n_critics * n_outputs))
        if batch_norm:
            # The gain is 1 + this, so that weight decay pulls it to 1
            self.gain = nn.Parameter(th.zeros(n_critics * n_outputs))
            self.register_buffer("running_mean", th.zeros(n_critics * n_outputs))
            self.register_buffer("running_var", th.ones(n_critics * n_outputs))

    def forward(self, inputs: th.Tensor, trust: Scalar | None = None, multiply: Product = th.matmul) -> th.Tensor:
        return self.normalize_and_shift(multiply(self.weight, inputs), trust)

    def normalize_and_shift(self, product: th.Tensor, trust: Scalar | None) -> th.Tensor:
        """
        The layer's outputs, given the product of ``weight`` and its inputs.

        :param trust: In training, the weight of the batch's statistics against the running ones. Plain batch norm has 1.
        """
        shape = len(product), -1, 1
        if not self.batch_norm:
            return product + self.bias.view(shape)
        mean, variance = self.running_mean.view(shape), self.running_var.view(shape)
        if trust is not None:
            batch_mean = product.mean(dim=2, keepdim=True)
            batch_variance = (product - batch_mean).square().mean(dim=2, keepdim=True)
            mean, variance = mean.clone().lerp(batch_mean, trust), variance.clone().lerp(batch_variance, trust)
            self.running_mean.lerp_(mean.detach().flatten(), self.MOMENTUM * trust)
            self.running_var.lerp_(variance.detach().flatten(), self.MOMENTUM * trust)
        scale = (1 + self.gain.view(shape)) * (variance + self.EPSILON).rsqrt()
        return th.addcmul(self.bias.view(shape), product - mean, scale)

    @th.no_grad()
    def constrain(self) -> None:
        # Batch norm ignores a row's length, so growing rows would only shrink the effective learning rate.
        # Lyle et al. (2024), https://arxiv.org/abs/2407.01800
        if self.batch_norm and self.weight.requires_grad:
            self.weight.copy_(F.normalize(self.weight, dim=2))


class InputGain(nn.Module):
    """
    A learned gain on each input of each critic, applied to the first layer's weights.

    A high learning rate keeps every weight jittering. One gain can silence a useless input in all the units at once.
    """

    #: The gains move this many times as fast as the other weights
    SPEED = 2.0
    #: The actions start louder than the features, which usually outnumber them and would drown them
    INITIAL_ACTION_GAIN = 2.0

    def __init__(self, n_critics: int, features_dim: int, action_dim: int):
        super().__init__()
        gains = th.cat([th.ones(features_dim), th.full((action_dim,), self.INITIAL_ACTION_GAIN)])
        self.exponent = nn.Parameter((gains.log() / self.SPEED).repeat(n_critics, 1, 1))

    def forward(self, weight: th.Tensor) -> th.Tensor:
        return weight * (self.SPEED * self.exponent).exp()
