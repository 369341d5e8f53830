import enum
import warnings
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch as th
from torch import nn

from sb3_actor_expert.common.compilation.graph import CompilationError, CompiledFunction, Function, as_compilation_error
from sb3_actor_expert.common.compilation.inputs import map_inputs, split_inputs
from sb3_actor_expert.common.compilation.snapshot import Snapshot, has_hooks, watching_side_effects
from sb3_actor_expert.common.devices import to_device

#: A graph that is called about this many times repays recording it
CALLS_TO_REPAY = 1000


class Mode(enum.Enum):
    EAGER = enum.auto()
    #: Compile, or else warn and run eagerly
    TRY = enum.auto()
    #: Compile, or else raise
    REQUIRE = enum.auto()


@dataclass
class _Slot:
    """What is known of one function."""

    signature: Any = None
    snapshot: Snapshot | None = None
    compiled: CompiledFunction | None = None
    #: Since the signature or the model last changed
    n_calls: int = 0
    #: The eager calls to make before compiling. There is at least one, which creates the optimizers' state.
    patience: int = 1
    #: How many calls in a row had side effects in Python. One alone may only have finished building a lazy module.
    n_impure_calls: int = 0

    def restart(self, signature: Any) -> None:
        if self.compiled is not None:
            # A model that keeps changing waits longer each time, so that it is never much slower than an eager one
            repaid = self.n_calls - self.patience >= CALLS_TO_REPAY
            self.patience = 1 if repaid else min(10 * self.patience, CALLS_TO_REPAY)
        self.signature, self.compiled, self.n_calls = signature, None, 0


class Executor:
    """
    Runs one model's functions, eagerly or compiled, with the same result. A copy of it starts with nothing compiled.

    :param verbose: Whether to say when compiling starts
    """

    def __init__(self, verbose: bool = False):
        self.verbose = verbose
        self._slots: defaultdict[str, _Slot] = defaultdict(_Slot)
        self._failed = False

    def __reduce__(self) -> tuple[Any, ...]:
        return Executor, (self.verbose,)

    @property
    def compiled(self) -> set[str]:
        """The names of the functions that are compiled."""
        return {name for name, slot in self._slots.items() if slot.compiled is not None}

    def call(
        self,
        function: Function,
        args: tuple,
        module: nn.Module,
        optimizers: Sequence[th.optim.Optimizer],
        device: th.device,
        mode: Mode,
    ) -> dict[str, th.Tensor]:
        """
        Return ``function(module, *args)``, which must depend on nothing else.

        :param args: Their tensors are on the CPU. A change of anything but tensors and floats compiles again.
        :param optimizers: Those that the function steps
        """
        name = function.__name__
        if mode is Mode.EAGER or (self._failed and mode is Mode.TRY):
            self._slots.pop(name, None)
            return _call_eagerly(function, args, module, device)

        inputs, signature = split_inputs(args)
        slot = self._slots[name]
        try:
            with as_compilation_error():  # All this reads private parts of torch, which a new version may have changed
                if slot.snapshot is None or slot.signature != signature or not slot.snapshot.is_current(module, optimizers):
                    slot.restart(signature)
                slot.n_calls += 1
                if slot.compiled is None:
                    self._compile_if_due(slot, function, args, module, optimizers)
        except CompilationError as error:
            if mode is Mode.REQUIRE:
                raise
            self._failed = True
            warnings.warn(f"Training eagerly, which is slower, because compiling failed: {error}", stacklevel=2)
            return _call_eagerly(function, args, module, device)
        if slot.compiled is not None:
            return slot.compiled(inputs)

        with watching_side_effects(module) as had_side_effects:
            results = _call_eagerly(function, args, module, device)
            slot.n_impure_calls = slot.n_impure_calls + 1 if had_side_effects() else 0
        slot.snapshot = Snapshot(module, optimizers)
        return results

    def _compile_if_due(
        self, slot: _Slot, function: Function, args: tuple, module: nn.Module, optimizers: Sequence[th.optim.Optimizer]
    ) -> None:
        if has_hooks(module, optimizers):
            raise CompilationError("a module, a weight or an optimizer has a hook, which a compiled update would not call")
        if slot.n_impure_calls > 1:
            raise CompilationError("a custom module changes its attributes, or draws from Python's or NumPy's generator")
        if slot.n_calls > slot.patience and not slot.n_impure_calls:
            if self.verbose:
                print("Compiling the update, which takes up to a minute the first time")
                self.verbose = False
            slot.compiled = CompiledFunction(function, (module, *args), module, optimizers)
            slot.snapshot = Snapshot(module, optimizers)


def _call_eagerly(function: Function, args: tuple, module: nn.Module, device: th.device) -> dict[str, th.Tensor]:
    if device.type != "cpu":
        args = map_inputs(lambda x: x if isinstance(x, float) else to_device(x, device), args)
    return function(module, *args)
