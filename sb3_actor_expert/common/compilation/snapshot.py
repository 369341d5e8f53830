"""Notices when a model changes in a way that its compiled graph would miss."""

import contextlib
import operator
import random
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from torch import nn

_STATELESS_PACKAGES = ("torch", "stable_baselines3", "sb3_actor_expert")
_MODULE_HOOKS = operator.attrgetter("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
_OPTIMIZER_HOOKS = operator.attrgetter("_optimizer_step_pre_hooks", "_optimizer_step_post_hooks")
_GRADIENT_HOOKS = operator.attrgetter("_backward_hooks")
_REQUIRES_GRAD = operator.attrgetter("requires_grad")


def state_tensors(module: nn.Module, optimizers: Sequence[th.optim.Optimizer]) -> list[th.Tensor]:
    """Every tensor that an update may change in place."""
    states = [value for optimizer in optimizers for state in optimizer.state.values() for value in state.values()]
    return [*module.parameters(), *module.buffers(), *filter(th.is_tensor, states)]


def _global_hooks() -> list[dict]:
    from torch.nn.modules import module
    from torch.optim import optimizer

    of_modules = [getattr(module, f"_global_{kind}_hooks") for kind in ("forward", "forward_pre", "backward", "backward_pre")]
    return [*of_modules, optimizer._global_optimizer_pre_hooks, optimizer._global_optimizer_post_hooks]


def has_hooks(module: nn.Module, optimizers: Sequence[th.optim.Optimizer]) -> bool:
    """Whether an update would call Python hooks, which a graph cannot do."""
    of_modules = chain.from_iterable(map(_MODULE_HOOKS, module.modules()))
    of_optimizers = chain.from_iterable(map(_OPTIMIZER_HOOKS, optimizers))
    return any(chain(_global_hooks(), of_modules, of_optimizers, map(_GRADIENT_HOOKS, module.parameters())))


def _custom_modules(module: nn.Module) -> list[nn.Module]:
    return [part for part in module.modules() if type(part).__module__.partition(".")[0] not in _STATELESS_PACKAGES]


class Snapshot:
    """
    All that a graph takes for granted: each attribute of the modules and the optimizers, each item of the dicts and lists
    among those, the memory of each tensor, and which weights are frozen. Of a user's module it also holds the attributes
    of its class and of the objects that it keeps, and the contents of its arrays.

    :meth:`is_current` runs at every step, so it compares identities, in loops that run in C.
    """

    def __init__(self, module: nn.Module, optimizers: Sequence[th.optim.Optimizer]):
        self._module, self._optimizers = module, list(optimizers)
        self._groups = [group for optimizer in optimizers for group in optimizer.param_groups]
        self._weights, self._tensors = list(module.parameters()), state_tensors(module, optimizers)

        owners: list[Any] = [vars(owner) for owner in (*module.modules(), *optimizers)]
        custom = _custom_modules(module)
        kept = [value for part in custom for value in vars(part).values() if not isinstance(value, spaces.Space)]
        owners += [vars(value) for value in kept if isinstance(getattr(value, "__dict__", None), dict)]
        self._arrays = [(value, value.tobytes()) for value in kept if isinstance(value, np.ndarray)]
        self._tensors += filter(th.is_tensor, kept)

        attributes = [value for owner in (*owners, *self._groups) for value in owner.values()]
        states = [state for optimizer in optimizers for state in optimizer.state.values()]
        containers = [*owners, *states, *_global_hooks(), *(value for value in attributes if isinstance(value, dict | list))]
        # Most of them are empty dicts of hooks, and it is quicker to see that those still are
        self._empty = [container for container in containers if not container]
        self._views = [
            container.values() if isinstance(container, dict) else container for container in containers if container
        ]
        self._views += [vars(type(part)).values() for part in custom]
        self._objects, self._memory = self._current_objects(), self._current_memory()

    def _current_objects(self) -> list[Any]:
        # The learning rate is an input of the graph
        settings = [value for group in self._groups for name, value in group.items() if name != "lr"]
        return [*chain.from_iterable(self._views), *settings, *map(_REQUIRES_GRAD, self._weights)]

    def _current_memory(self) -> list[int]:
        return list(map(th.Tensor.data_ptr, self._tensors))

    def is_current(self, module: nn.Module, optimizers: Sequence[th.optim.Optimizer]) -> bool:
        if module is not self._module or list(optimizers) != self._optimizers:
            return False
        objects = self._current_objects()
        return (
            len(objects) == len(self._objects)
            and all(map(operator.is_, objects, self._objects, strict=True))
            and not any(self._empty)
            and not any(map(_GRADIENT_HOOKS, self._weights))
            and self._current_memory() == self._memory
            and all(array.tobytes() == contents for array, contents in self._arrays)
        )


@contextlib.contextmanager
def watching_side_effects(module: nn.Module) -> Iterator[Callable[[], bool]]:
    """Gives a test of whether a user's module has since changed an attribute, or drawn from Python's or NumPy's generator."""
    if not _custom_modules(module):
        yield lambda: False
        return

    def generators() -> str:
        return repr((random.getstate(), np.random.get_state()))

    # Other threads, such as Optuna's trials, wait with their own draws
    with np.random.get_bit_generator().lock:
        snapshot, states = Snapshot(module, ()), generators()
        yield lambda: not snapshot.is_current(module, ()) or generators() != states
