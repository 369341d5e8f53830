"""Among a function's arguments, tensors and floats are inputs of its graph. Everything else is fixed in the graph."""

import dataclasses
from collections.abc import Callable, Sequence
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
    if (children := _children(nest)) is None:
        return nest
    mapped = [map_inputs(function, child) for child in children]
    if isinstance(nest, dict):
        return dict(zip(sorted(nest), mapped, strict=True))
    return tuple(mapped) if type(nest) is tuple else type(nest)(*mapped)


def _children(nest: Any) -> Sequence[Any] | None:
    if isinstance(nest, tuple):
        return nest
    if isinstance(nest, dict):
        return [nest[key] for key in sorted(nest)]
    return list(vars(nest).values()) if dataclasses.is_dataclass(nest) else None


def split_inputs(args: tuple) -> tuple[list[Input], Any]:
    """The inputs, and a signature of all the rest. Arguments with equal signatures can share a graph."""
    inputs: list[Input] = []
    signature: list[Any] = []
    # It runs at every step, so it is a loop, and builds nothing
    unseen: list[Any] = [args]
    while unseen:
        item = unseen.pop()
        if isinstance(item, (float, th.Tensor)):
            inputs.append(item)
            signature.append(float if isinstance(item, float) else (item.shape, item.dtype))
        elif item is None or (children := _children(item)) is None:
            signature.append(item)
        else:
            signature.append((type(item), sorted(item) if isinstance(item, dict) else len(children)))
            unseen += children[::-1]
    return inputs, signature
