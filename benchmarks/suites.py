"""The learning runs that `benchmarks.returns` can make, by suite."""

import itertools
from collections.abc import Iterable
from typing import Any

import yaml

from benchmarks.runner import Run
from benchmarks.store import ROOT
from benchmarks.tasks import DM_CONTROL_REPORT, DM_CONTROL_TUNING, PIXEL_TASKS

LOCOMOTION = ["HalfCheetah-v5", "Hopper-v5", "Walker2d-v5", "Ant-v5", "Humanoid-v5"]
#: With their steps
SMALL_TASKS = {"MountainCarContinuous-v0": 20_000, "Reactor-v0": 8_000}
ZOO_FILE = "hyperparams/actor_expert.yml"
ZOO_TASKS = ["MountainCarContinuous-v0", "LunarLanderContinuous-v3", "BipedalWalker-v3", "parking-v0", "Swimmer-v5"]
BANDIT_STEPS, UPWIND_STEPS = 750, 3000
N_ACTIONS_EPISODES = 50
#: Without the Actor's preferences, its average, recent and held draws, and the Experts' mean
PLAIN = {"smoothing": 0, "caution": 0, "focus": 0, "averaging": 0, "recency": 0, "max_hold": 1, "pessimism": 1}

#: Label -> zoo name and `-params`
Agents = dict[str, tuple[str, dict[str, Any]]]


def defaults(*algos: str) -> Agents:
    return {algo: (algo, {}) for algo in algos}


def variants(**params: dict[str, Any]) -> Agents:
    # The runs share one compilation, so it pays even where a single run would not repay it
    return {label: ("actor_expert", {"compile": True} | changes) for label, changes in params.items()}


def suites(device: str) -> dict[str, list[Run]]:
    def runs(suite: str, agents: Agents, envs: Iterable[str], n_seeds: int, steps: int, **kwargs: Any) -> list[Run]:
        task, conf = kwargs.pop("task", {}), kwargs.pop("conf", "benchmarks/defaults.yml")
        return [
            Run(suite, label, algo, env, seed, steps, conf, params | task, device=device, **kwargs)
            for seed, env, (label, (algo, params)) in itertools.product(range(n_seeds), envs, agents.items())
        ]

    ours, pendulum = defaults("actor_expert"), ["Pendulum-v1"]
    mixtures = variants(actor_expert={}, one_component={"policy_kwargs": {"n_components": 1}})
    peers = defaults("sac", "td3", "tqc")
    peers["td3"][1].update(noise_type="normal", noise_std=0.1)  # By default SB3's TD3 does not explore
    baselines = defaults("naf", "wire_fitting", "picnn", "qt_opt")
    restricted = "sb3_actor_expert.envs.RestrictedActions"
    narrow, wide = {"env_wrapper": restricted}, {"env_wrapper": [{restricted: {"intervals": [[-1, -0.3], [0.3, 1]]}}]}
    dm_control = [f"{name}-v0" for name in DM_CONTROL_TUNING + DM_CONTROL_REPORT]
    pixels = [f"{name}-pixels-v0" for name in PIXEL_TASKS]
    camera = {"policy": "CnnPolicy", "frame_stack": 3}
    in_4d = {"env_kwargs": {"action_dim": 4}}
    entries = yaml.safe_load((ROOT / ZOO_FILE).read_text())

    def evenly_matched(steps: int) -> Agents:
        """The peers get the uniform actions that ours has by default."""
        fading = {"callback": [{"benchmarks.exploration.UniformExploration": {"uniform_steps": steps // 2}}]}
        return mixtures | {label: (algo, params | fading) for label, (algo, params) in peers.items()}

    def on_tuning_set(suite: str, agents: Agents) -> list[Run]:
        tuning = dm_control[: len(DM_CONTROL_TUNING)]
        return runs(suite, agents, LOCOMOTION, 1, 100_000) + runs(suite, agents, tuning, 1, 50_000, n_evaluations=2)

    def on_small_tasks(suite: str, agents: Agents) -> list[Run]:
        return [run for env, steps in SMALL_TASKS.items() for run in runs(suite, agents, [env], 2, steps, n_evaluations=2)]

    def beside_wrappers(env: str, constraint: str | None = None) -> list[Run]:
        def wrapper(project: bool) -> dict[str, Any]:
            return {"env_wrapper": [{"benchmarks.wrappers.Constrained": {"constraint": constraint, "project": project}}]}

        native = {"constraint": constraint} | wrapper(project=False) if constraint else {}
        wrapped = wrapper(project=True) if constraint else {"env_wrapper": "benchmarks.wrappers.Rounded"}
        agents = variants(actor_expert=native, actor_expert_wrapped=wrapped) | {"sac_wrapped": ("sac", wrapped)}
        return runs("actions", agents, [env], 5, 10_000, n_evaluations=2, n_eval_episodes=N_ACTIONS_EPISODES)

    return {
        "actions": [
            *beside_wrappers("PositioningStage-v0"),
            *beside_wrappers("Gantry-v0", "sb3_actor_expert.envs.limit_acceleration"),
            *beside_wrappers("Reacher-v5", "benchmarks.wrappers.limit_torque"),
        ],
        "discrete": [
            run
            for env, steps in {"CartPole-v1": 50_000, "LunarLander-v3": 100_000}.items()  # As in the zoo's entries for DQN
            for agents, conf in [(ours, "benchmarks/defaults.yml"), (defaults("dqn"), None)]
            for run in runs("discrete", agents, [env], 3, steps, conf=conf, n_evaluations=5, n_eval_episodes=20)
        ],
        "efforts": on_tuning_set("efforts", variants(high={"effort": "high"})),
        "ablation": [*on_tuning_set("ablation", variants(plain=PLAIN)), *on_small_tasks("ablation", variants(plain=PLAIN))],
        "small": on_small_tasks("small", variants(actor_expert={})),
        "long": runs("long", ours, LOCOMOTION, 1, 1_000_000, resumes=True),
        "locomotion": [
            *runs("locomotion", ours, LOCOMOTION, 3, 100_000),
            *runs("locomotion", ours, ["HalfCheetah-v5"], 10, 100_000)[3:],  # Its seeds differ the most
        ],
        "sac": runs("locomotion", defaults("sac"), LOCOMOTION, 2, 100_000),
        "dm_control": runs("dm_control", ours, dm_control, 3, 50_000, n_evaluations=2, n_eval_episodes=10),
        "pixels": runs("pixels", ours, pixels, 2, 50_000, task=camera, n_evaluations=2, n_eval_episodes=10),
        "baselines": runs("baselines", baselines, pendulum, 3, 15_000, n_evaluations=3, n_eval_episodes=50),
        "bandit": runs("bandit", evenly_matched(BANDIT_STEPS), ["BimodalBandit-v0"], 20, BANDIT_STEPS, n_eval_episodes=1),
        "peaks_2d": runs("peaks_2d", mixtures | peers, ["MovingPeaksBandit-v0"], 3, 10_000, n_eval_episodes=100),
        "peaks_4d": runs("peaks_4d", mixtures, ["MovingPeaksBandit-v0"], 3, 20_000, task=in_4d, n_eval_episodes=100),
        "upwind": runs("upwind", evenly_matched(UPWIND_STEPS), ["Upwind-v0"], 5, UPWIND_STEPS, n_evaluations=3),
        "restricted": [
            *runs("restricted", mixtures | peers, ["HalfCheetah-v5"], 2, 20_000, task=wide, n_evaluations=2),
            *runs("restricted", mixtures, ["Hopper-v5"], 1, 30_000, task=narrow),
        ],
        "zoo": [
            run
            for env in ZOO_TASKS
            for run in runs("zoo", ours, [env], 3, int(entries[env]["n_timesteps"]), conf=ZOO_FILE, n_eval_episodes=20)
        ],
    }
