"""The zoo's hyperparameter files. They install as ``sb3_actor_expert.hyperparams``."""
