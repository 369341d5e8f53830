"""Checks that refuse a bad argument at once, by name."""

import difflib
import inspect
import math
import numbers
from collections.abc import Iterable
from typing import Any

import numpy as np
from stable_baselines3.common.type_aliases import Schedule

#: The most numbers that one layer may hold for one batch of candidate actions: 1 GiB of float32
MAX_CANDIDATE_ELEMENTS = 2**28


def check_float(name: str, value: Any, low: float = 0.0, high: float = math.inf, *, above: bool = False) -> float:
    """Return ``value`` as a float if it is a finite number in [low, high], or in (low, high] with ``above``."""
    if isinstance(value, numbers.Real) and not isinstance(value, bool):
        number = float(value)
        if math.isfinite(number) and low <= number <= high and not (above and number == low):
            return number
    bounds = f"{'above' if above else 'of at least'} {low:g}" + (f" and at most {high:g}" if high < math.inf else "")
    raise ValueError(f"`{name}` must be a number {bounds}, not {value!r}")


def check_int(name: str, value: Any, low: int = 1) -> int:
    """Return ``value`` as an int if it is a whole number of at least ``low``, as ``1e6`` and NumPy's scalars are."""
    if isinstance(value, numbers.Real) and not isinstance(value, bool) and float(value).is_integer() and float(value) >= low:
        return int(value)  # type: ignore[call-overload]
    raise ValueError(f"`{name}` must be a whole number of at least {low}, not {value!r}")


def check_bool(name: str, value: Any) -> bool:
    if isinstance(value, bool | np.bool_):
        return bool(value)
    raise ValueError(f"`{name}` must be True or False, not {value!r}")


def check_rate(name: str, value: Any) -> float | Schedule:
    """A learning rate is a schedule or a number. Zero is allowed: the zoo loads models with it."""
    return value if callable(value) else check_float(name, value)


def plain_numbers(value: Any) -> Any:
    """NumPy's numbers as Python's, at any depth. torch refuses to load a file that holds NumPy's."""
    if isinstance(value, dict):
        return {key: plain_numbers(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(plain_numbers, value))
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else value


def check_widths(name: str, value: Any) -> list[int]:
    if not isinstance(value, list | tuple):
        raise ValueError(f"`{name}` must be a list of layer widths, not {value!r}")
    return [check_int(name, width) for width in value]


def check_candidates_fit(name: str, n_candidates: int, n_states: int, width: int) -> None:
    if n_candidates * n_states * width > MAX_CANDIDATE_ELEMENTS:
        raise ValueError(
            f"`{name}` is too large: {n_candidates} actions x {n_states} states x {width} units "
            f"exceeds the limit of {MAX_CANDIDATE_ELEMENTS} numbers (1 GiB) in one layer"
        )


def argument_names(cls: type) -> list[str]:
    """The named arguments of a constructor, with those that it forwards to its base classes in ``**kwargs``."""
    names: list[str] = []
    for base in cls.__mro__:
        if "__init__" in vars(base):
            _, *parameters = inspect.signature(vars(base)["__init__"]).parameters.values()
            names += [p.name for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
            if all(p.kind != p.VAR_KEYWORD for p in parameters):
                break
    return list(dict.fromkeys(names))


def check_names(what: str, names: Iterable[str], valid: Iterable[str]) -> None:
    """Refuse the first of ``names`` that is not ``valid``, and suggest the nearest one that is."""
    valid = list(valid)
    for name in names:
        if name not in valid:
            nearest = difflib.get_close_matches(str(name), valid, n=1, cutoff=0.5)
            raise ValueError(f"Unknown {what} {name!r}." + (f" Did you mean {nearest[0]!r}?" if nearest else ""))
