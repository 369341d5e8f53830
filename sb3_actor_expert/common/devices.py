"""Which device and how many threads a model gets, and how data reaches it."""

import contextlib
import os
from collections.abc import Iterator
from typing import Any

import psutil
import torch as th
from stable_baselines3.common.utils import get_device

from sb3_actor_expert.common.structure import map_parts

#: Apple's GPUs have no float64
FLOAT32_DEVICES = ("mps",)


def choose_device(device: th.device | str) -> th.device:
    """``"auto"`` is the CPU, until a GPU has passed ``tests/test_gpu.py`` and been timed beside it."""
    return get_device("cpu" if device == "auto" else device)


def lacks_float64(device: th.device) -> bool:
    return device.type in FLOAT32_DEVICES


def staged(tensor: th.Tensor, device: th.device) -> th.Tensor:
    """A tensor on the CPU, in the form in which to copy it to ``device``."""
    if device.type == "cuda":  # A copy from pageable memory may wait for the updates that are queued
        return tensor.pin_memory()
    return tensor.float() if lacks_float64(device) and tensor.dtype == th.float64 else tensor


def to_device(tensor: th.Tensor, device: th.device) -> th.Tensor:
    # Only CUDA keeps the source of a non-blocking copy alive until it is done
    return staged(tensor, device).to(device, non_blocking=device.type == "cuda")


def as_tensors(arrays: Any, device: th.device) -> Any:
    """An array, or a dict of them, on the device."""
    return map_parts(lambda array: to_device(th.as_tensor(array), device), arrays)


@contextlib.contextmanager
def training_threads() -> Iterator[None]:
    """
    Inside this, torch has one thread, unless the user has chosen a number.

    By default it takes every core. Small networks gain nothing by that, and each operation waits for a core that is busy.
    """
    n_threads = th.get_num_threads()
    is_chosen = "OMP_NUM_THREADS" in os.environ or n_threads < _count_cores()
    th.set_num_threads(n_threads if is_chosen else 1)
    try:
        yield
    finally:
        th.set_num_threads(n_threads)


def _count_cores() -> int:
    n_physical = psutil.cpu_count(logical=False) or 1
    if not hasattr(os, "sched_getaffinity"):
        return n_physical
    return max(n_physical * len(os.sched_getaffinity(0)) // (psutil.cpu_count() or 1), 1)
