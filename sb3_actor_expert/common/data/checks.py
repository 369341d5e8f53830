from typing import Any

import numpy as np

#: The observation statistics hold its fourth power
LARGEST_NUMBER = 1e75


def check_finite(name: str, value: Any, step: int | None = None) -> None:
    if isinstance(value, dict):
        for key, part in value.items():
            check_finite(f"{name} {key!r}", part, step)
    elif not float(np.abs(value).max(initial=0)) <= LARGEST_NUMBER:
        when = "" if step is None else f" at step {step}"
        raise ValueError(f"The {name}{when} is NaN, infinite or beyond {LARGEST_NUMBER:g}: {value}")
