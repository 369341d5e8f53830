"""The deterministic policy as a program of its own, from raw observations to actions in the environment's units."""

from sb3_actor_expert.export.onnx_file import export_onnx
from sb3_actor_expert.export.program import export_program

__all__ = ["export_onnx", "export_program"]
