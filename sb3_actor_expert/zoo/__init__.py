"""Training, tuning and watching through rl-zoo3. It needs the ``zoo`` extra."""


def register() -> None:
    """
    Make the zoo know our algorithms, their hyperparameter files and their search spaces.

    Call it before ``rl_zoo3.train.train()`` or ``rl_zoo3.enjoy.enjoy()``, and before importing ``ExperimentManager``.
    """
    # Importing the zoo is slow and patches Gymnasium, so only this call does it
    import rl_zoo3.enjoy
    import rl_zoo3.exp_manager
    import rl_zoo3.train
    from rl_zoo3.hyperparams_opt import HYPERPARAMS_CONVERTER, HYPERPARAMS_SAMPLER

    from sb3_actor_expert.zoo.registry import ALGORITHMS
    from sb3_actor_expert.zoo.scripts import get_saved_hyperparams
    from sb3_actor_expert.zoo.tuning import TuningManager

    for name, (algorithm, search_space) in ALGORITHMS.items():
        rl_zoo3.ALGOS[name] = algorithm
        HYPERPARAMS_SAMPLER[name] = search_space.sample_once
        HYPERPARAMS_CONVERTER[name] = search_space.convert
    rl_zoo3.train.ExperimentManager = rl_zoo3.exp_manager.ExperimentManager = TuningManager  # type: ignore[misc]
    rl_zoo3.enjoy.get_saved_hyperparams = get_saved_hyperparams
