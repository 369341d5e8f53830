import warnings
from collections.abc import Callable
from typing import Any, Protocol

import torch as th
from torch.utils import _pytree as pytree

from sb3_actor_expert.common.compilation import CompilationError, CompiledFunction, state_tensors


class Trainable(Protocol):
    """What an :class:`Executor` needs of a model."""

    policy: Any
    compile: Any
    device: th.device
    verbose: int

    def _should_compile(self) -> bool: ...

    def _optimizers(self) -> list[th.optim.Optimizer]: ...


class Executor:
    """Runs one model's functions on its device, eagerly or compiled. It holds no reference to the model."""

    def __init__(self) -> None:
        self.compiled: dict[str, tuple[Any, CompiledFunction]] = {}
        self._failed = False
        self._memory: list[tuple[int, bool]] = []

    def call(self, model: Trainable, function: Callable[..., th.Tensor], args: tuple[Any, ...], structure: Any) -> th.Tensor:
        """
        :param args: Floats, and tensors on the CPU
        :param structure: Stands for the shapes and settings that the function depends on. A change compiles it again.
        """
        compiled_structure, compiled = self.compiled.get(function.__name__, (None, None))
        if compiled is not None and compiled_structure == structure:
            return compiled(*args)
        if not self._failed and model._should_compile() and (compiled := self._compile(model, function, args)):
            self.compiled[function.__name__] = structure, compiled
            return compiled(*args)
        if model.device.type != "cpu":
            args = pytree.tree_map_only(th.Tensor, lambda tensor: tensor.to(model.device, non_blocking=True), args)
        return function(*args)

    def refresh(self, model: Trainable) -> None:
        """Drop compiled functions whose tensors were replaced, as loading weights does, or frozen."""
        if self.compiled and (not model.compile or self._memory != _memory_of(model)):
            self.compiled.clear()

    def _compile(self, model: Trainable, function: Callable[..., th.Tensor], args: tuple[Any, ...]) -> CompiledFunction | None:
        if any(not optimizer.state and "capturable" in optimizer.defaults for optimizer in model._optimizers()):
            return None  # The first update is eager: it creates the optimizers' state
        if model.verbose >= 1 and not self._memory:
            print("Compiling the update, which takes up to a minute the first time")
        try:
            compiled = CompiledFunction(function, args, model.policy, model._optimizers())
        except CompilationError as error:
            if model.compile != "auto":
                raise
            self._failed = True
            warnings.warn(f"Training eagerly, which is slower, because compiling failed: {error}", stacklevel=2)
            return None
        self._memory = _memory_of(model)
        return compiled


def _memory_of(model: Trainable) -> list[tuple[int, bool]]:
    return [(tensor.data_ptr(), tensor.requires_grad) for tensor in state_tensors(model.policy, model._optimizers())]
