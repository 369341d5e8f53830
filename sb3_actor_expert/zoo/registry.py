"""
The one place where an algorithm gets its zoo name and its search space. Its file is ``hyperparams/<zoo name>.yml``.

Rates and other coefficients are inputs of the compiled update, so trials share its code whatever their values.
Each combination of shapes is compiled once, which is why shapes come in a few named sets.
"""

from typing import Any

from sb3_actor_expert import NAF, PICNN, ActorExpert, QTOpt, WireFitting
from sb3_actor_expert.common.algorithm import ContinuousQLearning
from sb3_actor_expert.zoo.search_space import SearchSpace, choice, log_uniform

#: About how many times a search compiles
N_SHAPES = 3
_SIZES: dict[str, dict[str, Any]] = {
    "small": {"batch_size": 64, "policy_kwargs.net_arch": [64, 64]},
    "medium": {"batch_size": 112, "policy_kwargs.net_arch": [128, 128]},
}
_SHARED = {
    "learning_rate": log_uniform(1e-4, 3e-3),
    "one_minus_gamma": log_uniform(1e-3, 5e-2, lambda value: {"gamma": 1 - value}),
    "tau": log_uniform(3e-3, 1e-1),
    "uniform_steps": choice([0, 1_000, 10_000, 30_000]),
    "size": choice(_SIZES),
}
_GREEDY = _SHARED | {"policy_kwargs.exploration_std": choice([0.1, 0.2, 0.4])}
_ACTOR_EXPERT = _SHARED | {
    "qf_learning_rate": log_uniform(1e-4, 3e-3),
    "size": choice(_SIZES | {"large": {"batch_size": 256, "policy_kwargs.net_arch": {"pi": [128, 128], "qf": [256, 256]}}}),
    "n_steps": choice([1, 3]),
    "recency": choice([0, 2, 4, 8]),
    "caution": choice([0, 1, 2, 4]),
    "ascent_step_size": log_uniform(0.03, 0.4),
    "target_policy_noise": log_uniform(0.02, 0.3),
    "policy_kwargs.min_std": log_uniform(0.03, 0.5, at_most="max_std"),
}

ALGORITHMS: dict[str, tuple[type[ContinuousQLearning], SearchSpace]] = {
    "actor_expert": (ActorExpert, SearchSpace(_ACTOR_EXPERT)),
    "naf": (NAF, SearchSpace(_GREEDY)),
    "picnn": (PICNN, SearchSpace(_GREEDY | {"policy_kwargs.entropy_coef": choice([0.002, 0.02])})),
    "qt_opt": (QTOpt, SearchSpace(_GREEDY | {"policy_kwargs.n_samples": choice([24, 64])})),
    "wire_fitting": (WireFitting, SearchSpace(_GREEDY | {"policy_kwargs.n_wires": choice([8, 32, 100])})),
}
