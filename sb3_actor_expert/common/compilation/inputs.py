"""Among a function's arguments, tensors and floats are inputs of its graph. Everything else is fixed in the graph."""

import dataclasses
from collections.abc import Callable
from typing import Any

import torch as th

Input = th.Tensor | float


def map_inputs(function: Callable[[Input], Any], nest: Any) -> Any:
    """
    Replace each input in nested tuples, dicts and dataclasses. Dicts are visited in the order of their sorted keys.

    torch's pytree does the same, but takes too long for something that runs at every step.
    """
    if isinstance(nest, (float, th.Tensor)):
        return function(nest)
    if isinstance(nest, tuple):
        return getattr(nest, "_make", tuple)([map_inputs(function, item) for item in nest])
    if isinstance(nest, dict):
        return {key: map_inputs(function, nest[key]) for key in sorted(nest)}
    if dataclasses.is_dataclass(nest):
        return type(nest)(*[map_inputs(function, item) for item in vars(nest).values()])  # type: ignore[misc]
    return nest


def split_inputs(args: tuple) -> tuple[list[Input], Any]:
    """The inputs, and a signature of all the rest. Arguments with equal signatures can share a graph."""
    inputs: list[Input] = []

    def describe(value: Input) -> Any:
        inputs.append(value)
        return float if isinstance(value, float) else (value.shape, value.dtype)

    return inputs, map_inputs(describe, args)
