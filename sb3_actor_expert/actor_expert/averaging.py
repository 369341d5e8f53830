"""
Keeps a network at a running average of the weights that training reaches.

A rate that is high enough to learn fast keeps the weights jittering, which is enough to topple a policy that balances.
Training goes on from the latest weights, free of the average's lag. So each weight has a buffer of how far training leads it.
The weight itself is the average, so that whatever predicts with the network, exports it or edits it needs no special case.
"""

import contextlib
from collections.abc import Iterator

import torch as th
from torch import nn

from sb3_actor_expert.common.types import Scalar


def add_leads(network: nn.Module) -> None:
    for layer in network.modules():
        for name, weight in layer.named_parameters(recurse=False):
            layer.register_buffer(f"{name}_lead", th.zeros_like(weight))


@contextlib.contextmanager
def leading_weights(network: nn.Module, share: Scalar | None = None) -> Iterator[None]:
    """
    Inside this, the network has the weights that training has reached. Frozen weights stay as they are.

    :param share: If they take a step inside, how much of the new average they make up. At 1 nothing is averaged.
    """
    states = [
        (weight, weight.detach().clone(), lead)
        for layer in network.modules()
        for name, weight in layer.named_parameters(recurse=False)
        if weight.requires_grad and (lead := getattr(layer, f"{name}_lead", None)) is not None
    ]
    try:
        with th.no_grad():
            for weight, _, lead in states:
                weight.add_(lead)
        yield
        if share is not None:
            with th.no_grad():
                for weight, average, lead in states:
                    lead.copy_(weight - average.lerp_(weight, share))
    finally:
        with th.no_grad():
            for weight, average, _ in states:
                weight.copy_(average)
