"""How weights move: by an optimizer, or towards another network's."""

from typing import Any

import torch as th
from torch import nn

from sb3_actor_expert.common.arguments import plain_numbers
from sb3_actor_expert.common.types import Scalar


def make_optimizer(
    optimizer_class: type[th.optim.Optimizer], module: nn.Module, learning_rate: float, optimizer_kwargs: dict[str, Any]
) -> th.optim.Optimizer:
    if "lr" in optimizer_kwargs:
        raise ValueError("`optimizer_kwargs` cannot hold `lr`: pass `learning_rate` to the algorithm")
    # The fused kernel is several times faster in an eager update
    fusable = optimizer_class in (th.optim.Adam, th.optim.AdamW) and "foreach" not in optimizer_kwargs
    kwargs: dict[str, Any] = {"lr": learning_rate} | ({"fused": True} if fusable else {})
    # Frozen weights are included, as in SB3, so that they train once they are unfrozen
    return optimizer_class(list(module.parameters()), **kwargs | plain_numbers(optimizer_kwargs))


def optimizer_step(optimizer: th.optim.Optimizer, loss: th.Tensor, learning_rate: Scalar) -> None:
    """One optimizer step on ``loss``. It touches no gradient outside the optimizer's own parameters."""
    weights = [weight for group in optimizer.param_groups for weight in group["params"] if weight.requires_grad]
    if not weights:
        return
    optimizer.zero_grad()  # A gradient that a user's own code left on a frozen weight would move it
    for weight, gradient in zip(weights, th.autograd.grad(loss, weights, allow_unused=True), strict=True):
        # Fused optimizers read a gradient as flat memory
        weight.grad = gradient if gradient is None else gradient.contiguous()
    for group in optimizer.param_groups:
        # Compiled, Adam divides by the rate, and a schedule that ends at zero would leave NaN weights
        group["lr"] = learning_rate.clamp(min=1e-20) if isinstance(learning_rate, th.Tensor) else learning_rate
    optimizer.step()
    for weight in weights:
        weight.grad = None


@th.no_grad()
def polyak_update(online: nn.Module, target: nn.Module, tau: Scalar) -> None:
    """Move the weights of ``target`` towards those of ``online``, and copy its batch norm statistics, as SB3 does."""
    for target_weight, weight in zip(target.parameters(), online.parameters(), strict=True):
        if target_weight is not weight:
            target_weight.lerp_(weight, tau)
    for (name, target_statistic), statistic in zip(target.named_buffers(), online.buffers(), strict=True):
        if "running_" in name and target_statistic is not statistic:
            target_statistic.copy_(statistic)
