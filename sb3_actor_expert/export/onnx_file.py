from pathlib import Path
from typing import Any

import torch as th
from gymnasium import spaces

from sb3_actor_expert.common import structure
from sb3_actor_expert.common.algorithm import ContinuousQLearning
from sb3_actor_expert.common.saving.files import atomic_write
from sb3_actor_expert.export.program import export_program


def export_onnx(model: ContinuousQLearning, path: str | Path, keep_float64: bool = True) -> None:
    """
    Write :func:`export_program` as one ONNX file, with input ``obs`` (or the Dict's keys) and output ``action``.

    The parts of a Dict or a Tuple of actions are outputs with names such as ``action.valve`` and ``action.0``.
    With stacked frames there is also an input ``history`` and an output ``next_history``, or one of each for every key.
    A key that is the name of anything else becomes the input ``obs.<key>``.
    """
    exported = export_program(model, keep_float64)
    program = th.onnx.export(exported, verbose=False)
    assert program is not None
    graph: Any = program.model.graph

    space = model.observation_space
    has_history = len(exported.example_inputs[0]) > 1
    histories, next_histories = (_names(space, name) * has_history for name in ("history", "next_history"))
    outputs = _names(model.action_space, "action") + next_histories
    keys = list(space.spaces) if isinstance(space, spaces.Dict) else ["obs"]
    inputs = [f"obs.{key}" if key in histories + outputs else key for key in keys] + histories

    # A key could also be the name that torch gave to a weight or to a result
    for value in [*graph.initializers.values(), *(output for node in graph for output in node.outputs)]:
        value.name = f"policy/{value.name}"
    for value, name in zip([*graph.inputs, *graph.outputs], inputs + outputs, strict=True):
        value.name = name
    # torch notes the source file and line of each operation
    for annotated in [graph, *graph.all_nodes(), *graph.inputs, *graph.outputs, *graph.initializers.values()]:
        annotated.metadata_props.clear()
    with atomic_write(path) as file:
        file.write(program.model_proto.SerializeToString())


def _names(space: spaces.Space, name: str) -> list[str]:
    return [leaf for leaf, _ in structure.leaves(space, name, "{}.{}")]
