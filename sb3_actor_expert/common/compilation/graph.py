"""
Turns an ordinary PyTorch function that changes a model in place into one compiled graph.

``torch.compile`` would split an update at each backward pass and optimizer step, check hundreds of guards at each call,
and give up after a few models. So the function is recorded once with ``make_fx``, which sees through autograd and the
optimizers, and the record goes to Inductor. Models of the same shape have the same record and share the compiled code.
"""

import contextlib
import gc
import math
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch as th
from torch import nn

from sb3_actor_expert.common.compilation.cache import verified_cache
from sb3_actor_expert.common.compilation.inputs import Input, map_inputs
from sb3_actor_expert.common.compilation.snapshot import state_tensors
from sb3_actor_expert.common.devices import staged

COMPILED_DEVICES = ("cpu", "cuda")
# Recording and compiling change process-wide state, and Optuna runs trials in threads
_LOCK = threading.RLock()
_KERNELS: dict[str, Callable[..., Sequence[th.Tensor]]] = {}

Function = Callable[..., dict[str, th.Tensor]]


class CompilationError(RuntimeError):
    """A function cannot be compiled. The model is as it was before the attempt."""


@contextlib.contextmanager
def as_compilation_error() -> Iterator[None]:
    try:
        yield
    except CompilationError:
        raise
    except Exception as error:
        first_line = str(error).strip().partition("\n")[0]
        raise CompilationError(f"{type(error).__name__}: {first_line}") from error


class CompiledFunction:
    """
    A function compiled for the shapes of its example arguments. On a GPU, it replays as a CUDA graph.

    Its inputs are the tensors and floats among its arguments. Anything else that the function reads is fixed,
    except the contents of tensors. The results are valid until the next call.

    :param function: Returns a dict of tensors. Compiling does not run it on real data.
    :param args: Example arguments
    :param module: Holds every module that the function calls
    :param optimizers: Those that the function steps. Each must have made a step before.
    """

    def __init__(self, function: Function, args: tuple, module: nn.Module, optimizers: Sequence[th.optim.Optimizer] = ()):
        self._device = device = next(module.parameters()).device
        if device.type not in COMPILED_DEVICES:
            raise CompilationError(f"only {' and '.join(COMPILED_DEVICES)} are compiled for, not {device.type}")
        examples: list[Input] = []
        map_inputs(examples.append, args)
        self._arguments = [th.as_tensor(example).to(device, copy=True).contiguous() for example in examples]
        self._floats = [example if isinstance(example, float) else None for example in examples]
        self._names: list[str] = []

        def flat_function(*tensors: th.Tensor) -> list[th.Tensor]:
            remaining = iter(tensors)
            results = function(*map_inputs(lambda _: next(remaining), args))
            self._names = list(results)
            return list(results.values())

        with _LOCK, _no_garbage_collection():
            with _traceable(optimizers), _unchanged(state_tensors(module, optimizers)):
                graph, state = _record(flat_function, self._arguments)
            inputs = self._inputs = [*self._arguments, *state]  # A CUDA graph does not keep its inputs alive
            kernel = _compile(graph, inputs)
        self._run = _capture(kernel, inputs) if device.type == "cuda" else lambda: kernel(*inputs)

    def __call__(self, inputs: list[Input]) -> dict[str, th.Tensor]:
        for index, (argument, value) in enumerate(zip(self._arguments, inputs, strict=True)):
            if not isinstance(value, float):
                argument.copy_(staged(value, self._device), non_blocking=True)
            elif value != self._floats[index]:
                argument.fill_(value)
                self._floats[index] = value
        return dict(zip(self._names, self._run(), strict=True))


def _power(base: float, exponent: th.Tensor) -> th.Tensor:
    """
    ``base ** exponent`` as an exponential, for Adam's bias correction, ``beta ** step``.

    Inductor takes a power for cheap, and repeats it inside the loop over the weights. An exponential it computes once.
    """
    return (math.log(base) * exponent).exp() if base > 0 else NotImplemented


def _record(function: Callable[..., list[th.Tensor]], arguments: list[th.Tensor]) -> tuple[th.fx.GraphModule, list[th.Tensor]]:
    """The function's operations, and the other tensors that it uses, which become further inputs of the graph."""
    from torch.fx.experimental.proxy_tensor import make_fx  # Slow to import

    record = make_fx(function, {th.ops.aten.pow.Scalar: _power}, tracing_mode="fake", _allow_non_fake_inputs=True)
    recorded = record(*arguments)
    graph = th.fx.Graph()
    copies = {node: graph.node_copy(node) for node in recorded.graph.find_nodes(op="placeholder")}
    state: dict[int, tuple[th.fx.Node, th.Tensor]] = {}
    for node in recorded.graph.find_nodes(op="get_attr"):
        tensor = getattr(recorded, str(node.target))
        if id(tensor) not in state:
            state[id(tensor)] = graph.placeholder(f"state_{len(state)}"), tensor.detach()
        copies[node] = state[id(tensor)][0]
    for node in recorded.graph.nodes:
        if node not in copies and "profiler" not in str(node.target):
            copies[node] = graph.node_copy(node, copies.__getitem__)
    for node in graph.nodes:
        node.meta = {}
    return th.fx.GraphModule(nn.Module(), graph), [tensor for _, tensor in state.values()]


def _compile(graph: th.fx.GraphModule, inputs: list[th.Tensor]) -> Callable[..., Sequence[th.Tensor]]:
    # These are slow to import
    from torch._inductor import config, standalone_compile
    from torch._inductor.cpu_vec_isa import pick_vec_isa

    key = repr((graph.code, [(x.shape, x.stride(), x.dtype, x.device) for x in inputs], th.get_num_threads()))
    if key not in _KERNELS:
        options = {
            # On a CPU, calling the kernels from Python takes as long as running them
            "cpp_wrapper": not any(x.is_cuda for x in inputs),
            # Draw the same random numbers as the eager function
            "fallback_random": True,
            # Shapes are fixed, so checking them at each call is wasted
            "size_asserts": False,
            # The rows are too short to gain from it, and Inductor warns about each one
            "online_softmax": False,
            # Precompiled headers are kept outside the verified cache, and take about as long to build as they save
            "cpp_cache_precompile_headers": False,
            # The patterns are for transformers, and take seconds to load
            "pattern_matcher": False,
            # Testing the compiler on each instruction set takes seconds too, and one that lacks them fails anyway
            "cpp.vec_isa_ok": True,
        }
        with verified_cache("the probes of the CPU, which all graphs share"), config.patch(options):
            pick_vec_isa()
        with verified_cache(key), th.no_grad():
            # Unlike `torch._inductor.compile`, this uses the cache on disk
            _KERNELS[key] = standalone_compile(
                graph, [*inputs], dynamic_shapes="from_example_inputs", options={"config_patches": options}
            )
    return _KERNELS[key]


def _capture(kernel: Callable[..., Sequence[th.Tensor]], inputs: list[th.Tensor]) -> Callable[[], Sequence[th.Tensor]]:
    device = inputs[0].device
    with _LOCK, th.cuda.device(device), th.random.fork_rng([device]):
        # The first call tunes kernels, which a capture forbids. It runs on copies, to leave the model alone.
        kernel(*(x.clone() for x in inputs))
        graph = th.cuda.CUDAGraph()
        # torch's own capture stream is on the GPU that captured first, and a capture that fails leaves it current
        capture = th.cuda.graph(graph, stream=th.cuda.Stream(device), capture_error_mode="thread_local")
        with th.cuda.stream(th.cuda.current_stream(device)), capture:
            outputs = kernel(*inputs)

    def replay() -> Sequence[th.Tensor]:
        graph.replay()
        return outputs

    return replay


@contextlib.contextmanager
def _no_garbage_collection() -> Iterator[None]:
    """Compiling makes millions of objects, and searching them again and again takes a tenth of its time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextlib.contextmanager
def _unchanged(tensors: list[th.Tensor]) -> Iterator[None]:
    """Recording uses fake data, but an operation on the model's tensors alone, such as counting a step, really runs."""
    copies = [tensor.detach().clone() for tensor in tensors]
    try:
        yield
    finally:
        for tensor, original in zip(tensors, copies, strict=True):
            tensor.detach().copy_(original)


@contextlib.contextmanager
def _traceable(optimizers: Sequence[th.optim.Optimizer]) -> Iterator[None]:
    """Make the optimizers do their arithmetic on tensors, as they do for ``torch.compile``."""
    with contextlib.ExitStack() as stack:
        for optimizer in optimizers:
            for group in optimizer.param_groups:
                if "capturable" not in group:
                    raise TypeError(f"{type(optimizer).__name__} has no `capturable` mode")
                stack.callback(_restore, group, dict(group))
                group.update(capturable=True, fused=False, foreach=False)
                for weight in group["params"]:
                    stack.callback(setattr, weight, "grad", None)
            for weight, state in optimizer.state.items():
                state["step"] = state["step"].to(weight.device)
        # Outside a compilation, the optimizers refuse `capturable` on a CPU
        stack.enter_context(th.compiler._compile_session_context())
        yield


def _restore(mapping: dict[str, Any], original: dict[str, Any]) -> None:
    mapping.clear()
    mapping.update(original)
