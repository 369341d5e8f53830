import functools
import operator
import shutil
import time
from pathlib import Path

import optuna
import pytest
import rl_zoo3
import yaml
from optuna.trial import TrialState

from sb3_actor_expert import ActorExpert
from sb3_actor_expert.common.compilation import graph
from sb3_actor_expert.zoo import studies
from sb3_actor_expert.zoo.registry import ALGORITHMS
from sb3_actor_expert.zoo.search_space import Dimension
from tests.zoo.helpers import TINY, in_process

pytestmark = pytest.mark.usefixtures("in_tmp_path")

TUNE = f"train {TINY} -optimize --no-optim-plots --eval-episodes 1 --study-name mine --seed 0"
SHORT = "learning_starts:30 buffer_size:500"


JOURNAL = "logs/actor_expert/optuna.log"


def trials(location=JOURNAL):
    storage = studies.open_storage(location)
    return optuna.load_study(study_name="mine", storage=storage).trials


@pytest.fixture
def constructed(monkeypatch):
    """The arguments of every ActorExpert that the zoo builds, with its VecNormalize's discount."""
    calls, construct = [], ActorExpert.__init__

    @functools.wraps(construct)
    def spy(self, env, seed, verbose, tensorboard_log, **kwargs):
        rate = kwargs["learning_rate"]
        calls.append(kwargs | {"learning_rate": rate(1) if callable(rate) else rate, "env": getattr(env, "gamma", None)})
        construct(self, env=env, seed=seed, **kwargs)

    monkeypatch.setattr(ActorExpert, "__init__", spy)
    return calls


@pytest.mark.parametrize("algo", ALGORITHMS)
def test_every_sampled_point_reaches_the_model(algo):
    algorithm, space = ALGORITHMS[algo]
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
    for _ in range(25):
        trial = study.ask()
        kwargs = space.sample(trial, 1, 1, {"using_her_replay_buffer": False})
        model = algorithm("MlpPolicy", "Pendulum-v1", buffer_size=1, **kwargs)
        assert model.gamma == 1 - trial.params["one_minus_gamma"]
        assert (
            model.policy.net_arch
            == {"small": [64, 64], "medium": [128, 128], "large": {"pi": [128, 128], "qf": [256, 256]}}[trial.params["size"]]
        )
        for name in trial.params.keys() - {"one_minus_gamma", "size"}:
            assert operator.attrgetter(name.replace("policy_kwargs", "policy"))(model) == trial.params[name]


@pytest.mark.parametrize("her", [False, True])
def test_a_trial_replays_exactly(her, constructed):
    entry = 'default:\n  n_timesteps: 40\n  normalize: true\n  policy_kwargs: "dict(activation_fn=nn.Tanh)"\n'
    her_lines = "  replay_buffer_class: HerReplayBuffer\n  replay_buffer_kwargs: dict(copy_info_dict=True)\n"
    Path("mine.yml").write_text(entry + ("  policy: MultiInputPolicy\n" + her_lines if her else "  policy: MlpPolicy\n"))
    flags = f"--env {'Reach-v0' if her else 'Pendulum-v1'} -conf mine.yml -params {SHORT} tau:0.25"
    in_process(f"{TUNE} --n-trials 2 {flags}")
    for number in (0, 1):
        in_process(f"train {TINY} --study-name mine --trial-id {number} {flags}")
    assert constructed[2:] == constructed[:2]
    first, second = constructed[:2]
    assert first["gamma"] == first["env"] != second["gamma"]
    assert (first["tau"], first["policy_kwargs"]["activation_fn"].__name__) == (0.25, "Tanh")
    assert ({"n_steps", "recency"} <= first.keys()) != her
    if her:
        assert set(first["replay_buffer_kwargs"]) == {"copy_info_dict", "n_sampled_goal", "goal_selection_strategy"}
    assert len(list(Path("logs/actor_expert").glob("report_*.csv"))) == 1
    with pytest.raises(SystemExit, match="no trial 2"):
        in_process(f"train {TINY} --study-name mine --trial-id 2 {flags}")


def test_a_diverged_trial_is_pruned(monkeypatch):
    rates, construct = iter([1e30, 1e-3]), ActorExpert.__init__
    monkeypatch.setattr(
        ActorExpert, "__init__", lambda self, **kwargs: construct(self, **kwargs | {"qf_learning_rate": next(rates)})
    )
    in_process(f"{TUNE} --n-trials 2 -params {SHORT}")
    assert rl_zoo3.ALGOS["actor_expert"] is ActorExpert
    assert [trial.state for trial in trials()] == [TrialState.PRUNED, TrialState.COMPLETE]


def test_a_sampled_value_stays_below_a_pinned_limit():
    in_process(f"{TUNE} --n-trials 6 --pruner none -n 31 -params {SHORT} policy_kwargs:dict\\(max_std=0.05\\)")
    assert [trial.state for trial in trials()] == [TrialState.COMPLETE] * 6


def test_a_trial_whose_values_clash_is_pruned(monkeypatch):
    values = iter([5, 1])
    dimension = Dimension(lambda trial, name, _: trial.suggest_categorical(name, [0]) + next(values))
    monkeypatch.setitem(ALGORITHMS["actor_expert"][1].dimensions, "n_uniform_candidates", dimension)
    in_process(f"{TUNE} --n-trials 2 -params {SHORT} n_candidates:3")
    assert [trial.state for trial in trials()] == [TrialState.PRUNED, TrialState.COMPLETE]


@pytest.mark.parametrize("location", [JOURNAL, "sqlite:///optuna.db"])
def test_a_dead_workers_trial_is_run_again(location, monkeypatch):
    monkeypatch.setattr(studies, "LOCK_GRACE_PERIOD", 3)
    search = f"{TUNE} --storage {location} --max-total-trials 2 --pruner none -params {SHORT}"
    Path(JOURNAL).parent.mkdir(parents=True)
    study = studies.create_study(location, study_name="mine", direction="maximize")
    orphans = [study.ask({"tau": optuna.distributions.FloatDistribution(3e-3, 1e-1, log=True)}) for _ in range(2)]
    for orphan in orphans:
        study._storage.record_heartbeat(orphan._trial_id)
    optuna.storages.fail_stale_trials(study)
    assert {trial.state for trial in trials(location)} == {TrialState.RUNNING}

    monkeypatch.setattr(studies, "GRACE_PERIOD", 2)
    if location == JOURNAL:
        study._storage._backend._lock.acquire()  # It died while it wrote
    else:
        time.sleep(3.1)
    in_process(search)
    assert [trial.state.name for trial in trials(location)] == ["FAIL", "FAIL", "COMPLETE", "COMPLETE"]
    assert [trial.params["tau"] for trial in trials(location)[2:]] == [orphan.params["tau"] for orphan in orphans]


def test_a_search_does_not_join_the_study_of_a_deleted_folder():
    for _ in range(2):
        in_process(f"{TUNE.replace('--study-name mine', '')} --n-trials 1 -params {SHORT}")
        shutil.rmtree("logs/actor_expert/Pendulum-v1_1")
    assert [study.n_trials for study in optuna.get_all_study_summaries(studies.open_storage(JOURNAL))] == [1, 1]


def test_a_trial_applies_to_a_saved_model_or_is_refused():
    own = f"-params {SHORT} policy_kwargs:dict\\(net_arch=[8]\\)"
    in_process(f"train {TINY} -f first {own}")
    in_process(f"{TUNE} --n-trials 1 -params {SHORT}")
    replay = f"train {TINY} --study-name mine --trial-id 0 -i first/actor_expert/Pendulum-v1_1/Pendulum-v1.zip"
    in_process(f"{replay} {own}")
    folder, min_std = Path("logs/actor_expert/Pendulum-v1_2"), trials()[0].params["policy_kwargs.min_std"]
    assert float(ActorExpert.load(folder / "Pendulum-v1.zip").actor.std_range[0]) == pytest.approx(min_std)
    recorded = yaml.unsafe_load((folder / "Pendulum-v1" / "config.yml").read_text())
    assert recorded["policy_kwargs"] == {"net_arch": [8], "min_std": min_std}
    with pytest.raises(SystemExit, match=r"do not fit.*'net_arch': \[8\]"):
        in_process(replay)


@pytest.mark.xdist_group("compile")
def test_trials_in_threads_share_compiled_code(monkeypatch):
    """Twelve trials are more than ``torch.compile`` would recompile for."""
    monkeypatch.setattr(graph, "_KERNELS", {})
    monkeypatch.setattr("sb3_actor_expert.common.algorithm.execution.AUTO_COMPILE_UPDATES", 30)  # More than one trial makes
    shapes = "batch_size:16"
    shapes += " 'policy_kwargs:dict(net_arch=[16,16],n_components=2,optimizer_kwargs=dict(eps=1e-3))'"
    in_process(f"{TUNE} --n-trials 12 --n-jobs 2 --pruner none -params {SHORT} {shapes}")
    assert [trial.state for trial in trials()] == [TrialState.COMPLETE] * 12
    assert len(graph._KERNELS) == 2  # The update, and acting
