from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from optuna import Trial

#: The constructor arguments that are dicts of further arguments
NESTED = ("policy_kwargs", "replay_buffer_kwargs")


@dataclass(frozen=True)
class Dimension:
    """How Optuna draws one value, and the arguments that the value stands for."""

    #: Takes the trial, the dimension's name, and the ``policy_kwargs`` that the search starts from
    suggest: Callable[[Trial, str, Mapping[str, Any]], Any]
    #: Without it, the value is the argument that has the dimension's name
    arguments: Callable[[Any], dict[str, Any]] | None = None


def log_uniform(
    low: float, high: float, arguments: Callable[[Any], dict[str, Any]] | None = None, at_most: str = ""
) -> Dimension:
    """:param at_most: The name of an argument in ``policy_kwargs`` that the value must not exceed"""

    def suggest(trial: Trial, name: str, policy_kwargs: Mapping[str, Any]) -> float:
        limit = policy_kwargs.get(at_most, high)
        return trial.suggest_float(name, min(low, limit), min(high, limit), log=True)

    return Dimension(suggest, arguments)


def choice(values: Sequence[Any] | Mapping[str, dict[str, Any]]) -> Dimension:
    """One of some values, or one of some named sets of arguments."""
    arguments = values.__getitem__ if isinstance(values, Mapping) else None
    return Dimension(lambda trial, name, _: trial.suggest_categorical(name, list(values)), arguments)


HER_DIMENSIONS = {
    "replay_buffer_kwargs.n_sampled_goal": choice([1, 2, 4, 8]),
    "replay_buffer_kwargs.goal_selection_strategy": choice(["future", "final", "episode"]),
}


def merge(base: Mapping[str, Any], override: Mapping[str, Any]) -> dict[str, Any]:
    """``base`` with ``override`` on top, inside the nested arguments too. Neither is changed."""
    nested = {key: {**(base.get(key) or {}), **override[key]} for key in NESTED if key in override}
    return {**base, **override, **nested}


class SearchSpace:
    """
    The zoo's sampler and converter for one algorithm. The sampler ends in the converter, so a replay gets what was sampled.

    :param dimensions: By name. A name such as ``policy_kwargs.min_std`` reaches inside a nested argument.
    """

    def __init__(self, dimensions: Mapping[str, Dimension]):
        self.dimensions = dimensions

    def sample(self, trial: Trial, n_actions: int, n_envs: int, additional_args: dict[str, Any]) -> dict[str, Any]:
        dimensions = {**self.dimensions, **(HER_DIMENSIONS if additional_args["using_her_replay_buffer"] else {})}
        for name in additional_args.get("unsupported", ()):
            dimensions.pop(name, None)
        policy_kwargs = additional_args.get("policy_kwargs") or {}
        return self.convert({name: dimension.suggest(trial, name, policy_kwargs) for name, dimension in dimensions.items()})

    def sample_once(self, trial: Trial, n_actions: int, n_envs: int, additional_args: dict[str, Any]) -> dict[str, Any]:
        """The zoo's sampler. It adds nothing to a trial that our manager has already sampled, and merged in its own way."""
        return {} if trial.params else self.sample(trial, n_actions, n_envs, additional_args)

    def convert(self, sampled_params: Mapping[str, Any]) -> dict[str, Any]:
        kwargs: dict[str, Any] = {}
        for name, value in sampled_params.items():
            dimension = {**self.dimensions, **HER_DIMENSIONS}.get(name)
            arguments = dimension and dimension.arguments
            for path, argument in (arguments(value) if arguments else {name: value}).items():
                outer, _, inner = path.partition(".")
                kwargs = merge(kwargs, {outer: {inner: argument} if inner else argument})
        return kwargs
