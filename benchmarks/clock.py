"""Measures training in CPU time."""

import os
from collections.abc import Callable

EVALUATION_INTERVAL, N_EPISODES = 25, 5


def cpu_seconds() -> float:
    """The time of this process and of the compiler. It is the wall-clock time on a free core, however busy the machine is."""
    return sum(os.times()[:4])


class Clock:
    """Evaluates at fixed times, and leaves out the time that takes."""

    def __init__(self, seconds: float, evaluate: Callable[[], float]):
        self.budget, self.evaluate, self.start = seconds, evaluate, cpu_seconds()
        self.curve: dict[str, list[float]] = {"seconds": [], "steps": [], "returns": []}

    def goes_on(self, step: int) -> bool:
        if step % 100 or (now := cpu_seconds()) - self.start < EVALUATION_INTERVAL * (len(self.curve["steps"]) + 1):
            return True
        elapsed = now - self.start
        for name, value in zip(self.curve, (elapsed, step, self.evaluate()), strict=True):
            self.curve[name].append(round(value, 1))
        self.start += cpu_seconds() - now
        return elapsed < self.budget
