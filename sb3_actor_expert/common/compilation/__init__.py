"""Runs an update as one compiled graph. Only this package touches the private parts of torch."""

from sb3_actor_expert.common.compilation.graph import CompilationError

__all__ = ["CompilationError"]
