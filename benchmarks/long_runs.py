"""Whether return, step rate and memory hold over a million steps."""

import gymnasium as gym
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from benchmarks.report import write_figure, write_table

#: Means over 10 seeds on the v4 tasks, from the per-seed files of https://github.com/dojeon-ai/SimbaV2
PUBLISHED_SAC = {"HalfCheetah-v5": 11321, "Hopper-v5": 2787, "Ant-v5": 5734}


def transition_megabytes(task: str) -> float:
    """What SB3's buffer stores for a step: two observations, the action, and the reward and two flags in float32."""
    with gym.make(task) as env:
        return (2 * env.observation_space.sample().nbytes + env.action_space.sample().nbytes + 12) / 2**20


def report(results: pd.DataFrame) -> None:
    figure = Figure(figsize=(9, 2.8), layout="constrained")
    axes = dict(zip(PUBLISHED_SAC, figure.subplots(1, len(PUBLISHED_SAC)), strict=True))
    rows = []
    for run in results.itertuples():
        steps = np.linspace(0, run.steps, len(run.returns) + 1)[1:]
        rates = np.diff(steps) / np.diff(run.seconds)
        megabytes = run.megabytes - steps * transition_megabytes(run.env)
        rows.append(
            {
                "task": run.env,
                "seed": run.seed,
                "return": f"{run.final:.0f}",
                "SAC, published for v4": PUBLISHED_SAC[run.env],
                "minutes": f"{run.seconds[-1] / 60:.0f}",
                "steps a second, early and late": f"{rates[0]:.0f}, {rates[-1]:.0f}",
                "megabytes without the buffer, early and late": f"{megabytes[0]:.0f}, {megabytes[-1]:.0f}",
            }
        )
        axes[run.env].plot(steps / 1000, run.returns, color="C0")
    for task, ax in axes.items():
        ax.axhline(PUBLISHED_SAC[task], color="gray", linestyle=":")
        ax.set(title=task, xlabel="thousands of steps", xlim=0, ylim=0, ylabel="return" * (ax is figure.axes[0]))
    write_table("long_runs", pd.DataFrame(rows))
    write_figure("long_runs", figure)
