"""Tells a mistake in the set-up, which gets one line, from a bug, which keeps its traceback."""

import dis
import sys
import traceback

import gymnasium as gym
import yaml

_REFUSALS = (ValueError, AssertionError, ImportError, gym.error.Error, yaml.YAMLError)
#: What these and Python's own library refuse is the user's input. An error that passed through other code may be its bug.
_CHECKERS = (
    *("sb3_actor_expert", "rl_zoo3", "stable_baselines3", "gymnasium", "optuna", "yaml"),
    *("minari", "huggingface_hub", "huggingface_sb3"),
)


def describe_mistake(error: Exception) -> str | None:
    """One line, or None if the error is no known kind of mistake."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    # A script that `runpy` runs is named __main__, but it still has its package
    modules = {frame.f_globals.get("__package__") or frame.f_globals.get("__name__", "") for frame in frames}
    if any(module.partition(".")[0] not in (*_CHECKERS, *sys.stdlib_module_names) for module in modules):
        return None
    if any(frame.f_code.co_name in ("learn", "learn_offline") for frame in frames):
        return None

    message = " ".join(str(error).split())
    is_evaluated = frames[-1].f_code.co_filename == "<string>" or getattr(error, "filename", None) == "<string>"
    if isinstance(error, NameError | SyntaxError) and is_evaluated:
        source = f" in {error.text.strip()}" if isinstance(error, SyntaxError) and error.text else ""
        return f"{message}{source}. Such values are Python: text needs quotes, as in -params \"learning_rate:'lin_1e-3'\""
    is_refusal = isinstance(error, OSError) or (isinstance(error, _REFUSALS) and _was_raised_on_purpose(error))
    return message if is_refusal and message else None


def _was_raised_on_purpose(error: Exception) -> bool:
    """By a ``raise`` or an ``assert``, and not by an operation that failed."""
    trace = error.__traceback__
    assert trace is not None
    while trace.tb_next is not None:
        trace = trace.tb_next
    return trace.tb_frame.f_code.co_code[trace.tb_lasti] == dis.opmap["RAISE_VARARGS"]
