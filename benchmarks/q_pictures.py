"""Trains on the bandit, and draws the Q that each method learns beside the true reward."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks.poster import NAMES, bandit_runs, best_rate
from benchmarks.report import write_figure
from benchmarks.runner import Run, train
from sb3_actor_expert.envs import BimodalBandit
from sb3_actor_expert.plotting import plot_q


def draw(run: Run, ax: Axes) -> None:
    actions = np.linspace(-2, 2, 401)
    ax.plot(actions, BimodalBandit().reward(actions[:, None]), ":", color="gray", label="true reward")
    plot_q(train(run)[0], np.zeros(1), ax=ax)


def main() -> None:
    figure = Figure(figsize=(8, 3.4), layout="constrained")
    draw(Run("", "", "actor_expert", "BimodalBandit-v0", seed=0, steps=750, n_eval_episodes=1), figure.add_subplot())
    write_figure("bandit_q", figure)

    figure = Figure(figsize=(9, 5.4), layout="constrained")
    for ax, label in zip(figure.subplots(2, 3).flat, [label for label in NAMES if label != "ddpg"], strict=True):
        (run,) = bandit_runs(label, "matched", best_rate(label, "matched"), range(1))
        draw(run, ax)
        ax.get_legend().remove()
        ax.set_title(NAMES[label])
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=5, frameon=False)
    write_figure("poster_q", figure)


if __name__ == "__main__":
    main()
