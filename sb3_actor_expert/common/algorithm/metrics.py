import math

import torch as th
from stable_baselines3.common.logger import Logger

from sb3_actor_expert.common.types import Metrics


class MetricsWindow:
    """The metrics of some updates. They stay on their device until they are logged, since reading them waits for a GPU."""

    def __init__(self) -> None:
        self._names: list[str] = []
        self._rows: list[th.Tensor] = []

    def add(self, metrics: Metrics) -> None:
        self._names = list(metrics)
        self._rows.append(th.stack(list(metrics.values())))

    def clear(self) -> None:
        self._rows = []

    def log(self, logger: Logger, step: int) -> None:
        """Record their means and start anew. If one is not finite, raise the error on which the zoo prunes a trial."""
        rows, self._rows = self._rows, []
        if not rows:
            return
        means = th.stack(rows).mean(dim=0) if len(rows) > 1 else rows[0]
        for name, value in zip(self._names, means.tolist(), strict=True):
            if not math.isfinite(value):
                raise ValueError(f"Training diverged: {name} is {value} at step {step}")
            logger.record(f"train/{name}", value)
