"""Pictures of a model's Q in one state. It needs the ``plots`` extra."""

from collections.abc import Sequence

import numpy as np
import torch as th
from gymnasium import spaces
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from stable_baselines3.common import logger
from stable_baselines3.common.callbacks import BaseCallback

from sb3_actor_expert.actor_expert import ActorExpert
from sb3_actor_expert.actor_expert.mixture import GaussianMixture
from sb3_actor_expert.common.actions.search import select_elites
from sb3_actor_expert.common.algorithm import ContinuousQLearning
from sb3_actor_expert.common.arguments import check_int
from sb3_actor_expert.common.types import Observation

ACTOR_COLOR, ELITE_COLOR, GREEDY_COLOR = "tab:orange", "tab:red", "black"


def plot_q(model: ContinuousQLearning, obs: Observation, dims: Sequence[int] = (0,), ax: Axes | None = None) -> Figure:
    """
    Draw Q over one or two action dimensions, with the greedy action. For ``ActorExpert``, add the Actor's density and
    one draw of the elites. Drawing does not disturb training's random numbers.

    :param obs: One observation, as for ``predict``
    :param dims: Indices into the flattened action. The other dimensions stay at the greedy action for Q,
        and are integrated out of the density.
    :param ax: The axes to draw on. By default they are in a new figure, which ``savefig`` writes.
    """
    if not isinstance(model.action_space, spaces.Box):
        raise ValueError(f"`plot_q` needs a Box of actions, not {model.action_space}: use `q_values`")
    dims = list(dims)
    low, high = model.action_space.low.ravel(), model.action_space.high.ravel()
    if len(set(dims)) != len(dims) or len(dims) not in (1, 2) or not all(0 <= d < len(low) and low[d] < high[d] for d in dims):
        raise ValueError(
            f"`dims` must be one or two different dimensions that vary, out of the {len(low)} there are, not {dims}"
        )
    greedy = model.predict(obs, deterministic=True)[0].ravel()
    if greedy.size != low.size:
        raise ValueError("`obs` must be one observation, not a batch")

    n_points = 401 if len(dims) == 1 else 101
    grid = np.stack(np.meshgrid(*(np.linspace(low[d], high[d], n_points) for d in dims)), axis=-1)
    actions = np.tile(greedy, (grid.size // len(dims), 1))
    actions[:, dims] = grid.reshape(-1, len(dims))
    q = model.q_values(obs, actions.reshape(-1, *model.action_space.shape)).reshape(grid.shape[:-1])
    actor = _actor_view(model, obs, dims, actions.reshape(*q.shape, -1)) if isinstance(model, ActorExpert) else None

    ax = ax or Figure(figsize=(6.4, 4.2), layout="constrained").add_subplot()
    (_draw_curve if len(dims) == 1 else _draw_map)(ax, grid, q, greedy[dims], actor)
    ax.set_xlabel(f"action[{dims[0]}]" if len(low) > 1 else "action")
    ax.set_ylabel("Q" if len(dims) == 1 else f"action[{dims[1]}]")
    ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=5, frameon=False, columnspacing=1)
    return ax.get_figure(root=True)  # type: ignore[return-value]


@th.no_grad()
def _actor_view(model: ActorExpert, obs: Observation, dims: list[int], grid: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The Actor's density on a grid of flat actions, and the elites, both in the environment's units."""
    actions, space = model.policy.actions, model.policy.actions.space
    tensor, _ = model.policy.obs_to_tensor(obs)
    mixture = model.actor.distribution(tensor)
    update = model.make_update()
    with th.random.fork_rng([model.device] if model.device.type == "cuda" else []):
        q = model.critic.q_function(model.critic.features(tensor))
        project = model.policy.projection(model.raw_observations(tensor)[0])
        candidates = project(update.find_candidates(q, mixture, actions, project))
        _, elites = select_elites(q(candidates), candidates, update.n_elites)
    marginal = GaussianMixture(mixture.log_weights, mixture.means[..., dims], mixture.stds[..., dims])
    points = mixture.means.new_tensor(actions.scale(grid.reshape(-1, *space.shape))).view(-1, 1, actions.dim)
    scaled_density = marginal.log_prob(points[..., dims]).exp().cpu().numpy().reshape(grid.shape[:-1])
    density = scaled_density / np.prod((space.high - space.low).ravel()[dims] / 2)
    return density, actions.unscale(elites.cpu().numpy().reshape(-1, *space.shape)).reshape(-1, actions.dim)[:, dims]


def _draw_curve(
    ax: Axes, grid: np.ndarray, q: np.ndarray, greedy: np.ndarray, actor: tuple[np.ndarray, np.ndarray] | None
) -> None:
    x = grid[:, 0]
    ax.plot(x, q, label="Q")
    ax.axvline(greedy[0], color=GREEDY_COLOR, linestyle="--", label="greedy action")
    if actor is not None:
        density, elites = actor
        right = ax.twinx()
        right.fill_between(x, density, color=ACTOR_COLOR, alpha=0.25, linewidth=0)
        right.set_ylim(bottom=0)
        right.set_ylabel("Actor's density", color=ACTOR_COLOR)
        ax.fill_between([], [], color=ACTOR_COLOR, alpha=0.25, label="Actor")
        ax.plot(elites[:, 0], np.interp(elites[:, 0], x, q), "o", color=ELITE_COLOR, label="elites")


def _draw_map(
    ax: Axes, grid: np.ndarray, q: np.ndarray, greedy: np.ndarray, actor: tuple[np.ndarray, np.ndarray] | None
) -> None:
    x, y = grid[..., 0], grid[..., 1]
    ax.figure.colorbar(ax.contourf(x, y, q, levels=20, cmap="Blues"), ax=ax, label="Q")
    ax.plot(*greedy, "*", color=GREEDY_COLOR, markeredgecolor="white", markersize=15, clip_on=False, label="greedy action")
    if actor is not None:
        density, elites = actor
        ax.contour(x, y, density, levels=4, colors=ACTOR_COLOR)
        ax.plot([], [], color=ACTOR_COLOR, label="Actor's density")
        ax.plot(*elites.T, "o", color=ELITE_COLOR, markeredgecolor="white", clip_on=False, label="elites")


class PlotQCallback(BaseCallback):
    """
    Sends :func:`plot_q` to TensorBoard as ``plots/q`` during training.

    :param plot_freq: Number of environment steps between pictures
    :param obs: The observation to draw. By default it is the first one of training.
    :param dims: One or two action dimensions
    """

    def __init__(self, plot_freq: int = 5000, obs: Observation | None = None, dims: Sequence[int] = (0,)):
        super().__init__()
        self.plot_freq = check_int("plot_freq", plot_freq)
        self.obs = obs
        self.dims = dims

    def _on_training_start(self) -> None:
        self.writers = [output for output in self.logger.output_formats if isinstance(output, logger.TensorBoardOutputFormat)]
        if not self.writers:
            raise ValueError("PlotQCallback needs a model with `tensorboard_log`")
        if self.obs is None:
            first = self.model._last_obs
            self.obs = {key: part[0] for key, part in first.items()} if isinstance(first, dict) else first[0]  # type: ignore[index]

    def _on_step(self) -> bool:
        if self.num_timesteps % self.plot_freq < self.model.n_envs:
            assert isinstance(self.model, ContinuousQLearning) and self.obs is not None
            figure = logger.Figure(plot_q(self.model, self.obs, self.dims), close=False)
            for writer in self.writers:
                writer.write({"plots/q": figure}, {"plots/q": ()}, self.num_timesteps)
        return True
