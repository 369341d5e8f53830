"""The learning runs that `benchmarks.returns` can make, by suite."""

import itertools
from collections.abc import Iterable
from typing import Any

import yaml

from benchmarks.runner import ROOT, Run

LOCOMOTION = ["HalfCheetah-v5", "Hopper-v5", "Walker2d-v5", "Ant-v5", "Humanoid-v5"]
ZOO_FILE = "hyperparams/actor_expert.yml"
ZOO_TASKS = ["MountainCarContinuous-v0", "LunarLanderContinuous-v3", "BipedalWalker-v3", "parking-v0"]
EQUAL_SECONDS = 120
#: The earliest evaluations at which the defaults have learned, and their seeds agree
ABLATION_STEPS = {"HalfCheetah-v5": 20_000, "Hopper-v5": 40_000}
#: Each undoes one default
ABLATIONS: dict[str, dict[str, Any]] = {
    "no_ascent": {"ascent_steps": 0, "n_candidates": 16, "elite_fraction": 0.15},
    "no_batch_norm": {"policy_kwargs": {"batch_norm": False}},
    "squared_loss": {"policy_kwargs": {"n_bins": None}},
    "one_critic": {"policy_kwargs": {"n_critics": 1}},
    "no_action_decay": {"action_decay": 0},
    "no_averaged_actor": {"policy_kwargs": {"average_actor": False}},
    "no_uniform_steps": {"uniform_steps": 0},
    "no_target_noise": {"target_policy_noise": 0},
}

#: Label -> zoo name and `-params`
Agents = dict[str, tuple[str, dict[str, Any]]]


def defaults(*algos: str) -> Agents:
    return {algo: (algo, {}) for algo in algos}


def variants(**params: dict[str, Any]) -> Agents:
    # The runs share one compilation, so it pays even where a single run would not repay it
    return {label: ("actor_expert", {"compile": True} | changes) for label, changes in params.items()}


def in_units(**kwargs: float) -> dict[str, Any]:
    return {"env_wrapper": [{"benchmarks.units.change_units": kwargs}]}


def suites(device: str) -> dict[str, list[Run]]:
    def runs(suite: str, agents: Agents, envs: Iterable[str], n_seeds: int, steps: int, **kwargs: Any) -> list[Run]:
        task, conf = kwargs.pop("task", {}), kwargs.pop("conf", "benchmarks/defaults.yml")
        return [
            Run(f"{suite}/{device}", label, algo, env, seed, steps, conf, params | task, device=device, **kwargs)
            for seed, env, (label, (algo, params)) in itertools.product(range(n_seeds), envs, agents.items())
        ]

    ours, pendulum = defaults("actor_expert"), ["Pendulum-v1"]
    units = variants(
        actor_expert={},
        rewards_x0_001=in_units(reward_scale=1e-3),
        rewards_x1000=in_units(reward_scale=1e3),
        observations_x1000_plus_1e6=in_units(scale=1e3, shift=1e6),
    )
    mixtures = variants(actor_expert={}, one_component={"policy_kwargs": {"n_components": 1}})
    peak_finders = mixtures | defaults("sac", "td3", "tqc")
    peak_finders["td3"][1].update(noise_type="normal", noise_std=0.1)  # By default SB3's TD3 does not explore
    baselines = defaults("naf", "wire_fitting", "picnn", "qt_opt")
    restricted = "sb3_actor_expert.envs.RestrictedActions"
    narrow, wide = {"env_wrapper": restricted}, {"env_wrapper": [{restricted: {"intervals": [[-1, -0.3], [0.3, 1]]}}]}
    entries = yaml.safe_load((ROOT / ZOO_FILE).read_text())

    return {
        "locomotion": runs("locomotion", ours, LOCOMOTION, 3, 100_000),
        "sac": runs("locomotion", defaults("sac"), LOCOMOTION, 2, 100_000),
        "equal_time": runs("equal_time", defaults("tqc", "crossq"), LOCOMOTION, 1, 1_000_000, time_limit=EQUAL_SECONDS),
        "ablation": [
            run
            for env, steps in ABLATION_STEPS.items()
            for run in runs("ablation", variants(**ABLATIONS), [env], 2, steps, n_evaluations=2)
        ],
        "long": runs("long", ours, ["HalfCheetah-v5", "Hopper-v5", "Ant-v5"], 2, 1_000_000),
        "pendulum": runs("pendulum", units, pendulum, 3, 8_000, n_evaluations=4, n_eval_episodes=50),
        "baselines": runs("baselines", baselines, pendulum, 3, 15_000, n_evaluations=3, n_eval_episodes=50),
        "bandit": runs("bandit", peak_finders, ["BimodalBandit-v0"], 30, 750, n_eval_episodes=1),
        "peaks_2d": runs("peaks_2d", peak_finders, ["MovingPeaksBandit-v0"], 3, 10_000, n_eval_episodes=100),
        "restricted": [
            *runs("restricted", peak_finders, ["HalfCheetah-v5"], 2, 20_000, task=wide, n_evaluations=2),
            *runs("restricted", mixtures, ["Hopper-v5"], 1, 30_000, task=narrow),
        ],
        "zoo": [
            run
            for env in ZOO_TASKS
            for run in runs("zoo", ours, [env], 3, int(entries[env]["n_timesteps"]), conf=ZOO_FILE, n_eval_episodes=20)
        ],
    }
