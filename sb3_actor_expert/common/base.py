from typing import Any, ClassVar, Literal

import torch as th
from gymnasium import spaces
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.base_class import maybe_make_env
from stable_baselines3.common.buffers import DictReplayBuffer, NStepReplayBuffer, ReplayBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.noise import ActionNoise, VectorizedActionNoise
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.torch_layers import NatureCNN
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback, Schedule, TrainFreq
from stable_baselines3.common.vec_env import VecNormalize, unwrap_vec_normalize

from sb3_actor_expert.common.actions.hybrid import make_actions
from sb3_actor_expert.common.arguments import argument_names, check_bool, check_float, check_int, check_names, check_rate
from sb3_actor_expert.common.data import allocation
from sb3_actor_expert.common.data.buffers import samples_uniformly
from sb3_actor_expert.common.data.checks import check_buffer_class, check_vec_normalize
from sb3_actor_expert.common.devices import choose_device
from sb3_actor_expert.common.encoders import ImageEncoder
from sb3_actor_expert.common.policies import QPolicy
from sb3_actor_expert.common.types import ConstraintFunction

DEFAULT_RATE = 1.2e-3
DEFAULT_RECENCY = 4.0
#: Stands in for a replay buffer. Unlike a new object, it is still itself in a copy of the model.
NOT_YET_MADE = ...
#: SAC's policy takes these, and ignores them without gSDE. SAC even writes the first into the dict that it is given.
GSDE_POLICY_ARGUMENTS = ("use_sde", "log_std_init", "use_expln", "clip_mean")


class CheckedOffPolicyAlgorithm(OffPolicyAlgorithm):
    """
    SB3's ``OffPolicyAlgorithm`` with the arguments that all five algorithms take. It refuses a bad one at once, by name.

    :param policy: The policy model to use (MlpPolicy, CnnPolicy, MultiInputPolicy)
    :param env: The environment to learn from (if registered in Gym, can be str)
    :param learning_rate: Learning rate, or a function of the progress remaining (from 1 to 0). By default it is 1.2e-3
        for 20,000 updates and then falls as one over the square root of their number, to an eighth. Over the last
        30% of a run of 5,000 steps or more, it falls by a further 90%. A trained model that has lost its replay buffer
        starts again from zero, and returns to the full rate as the buffer fills.
    :param buffer_size: Size of the replay buffer. By default it is a million, or as many as fit in half of the memory.
        A size that cannot fit is refused.
    :param learning_starts: How many steps of uniform actions to collect before learning starts
    :param batch_size: Minibatch size for each gradient update
    :param tau: The soft update coefficient ("Polyak update", between 0 and 1)
    :param gamma: The discount factor
    :param train_freq: Update the model every ``train_freq`` steps, or a tuple like ``(5, "step")`` or ``(2, "episode")``
    :param gradient_steps: How many gradient steps to do after each rollout. -1 does as many as steps were collected.
        By default it is the number of environments for 20,000 steps, and then falls to the square root of that number.
    :param action_noise: Noise added to the policy's exploratory actions, which are scaled to [-1, 1]
    :param replay_buffer_class: Replay buffer class to use (for instance ``HerReplayBuffer``). By default it is selected.
    :param replay_buffer_kwargs: Keyword arguments to pass to the replay buffer on creation
    :param optimize_memory_usage: Enable SB3's memory efficient variant of the replay buffer
    :param n_steps: When above 1, use n-step returns
    :param constraint: A torch function from a batch of observations and one of actions to feasible actions, in the
        environment's units and structure. Every action passes through it. Only ``ActorExpert`` and ``QTOpt`` take one.
    :param target_policy_noise: Standard deviation of the Gaussian noise on the max action in the TD target,
        for actions scaled to [-1, 1]. It keeps narrow errors in Q out of the targets.
    :param pessimism: How the values of several critics combine in training, from 0 for their mean to 1 for their minimum.
        By default it is 1 once an episode has terminated, or while a trained model refills its buffer, and otherwise 0.
    :param uniform_steps: The chance of a uniform action falls from 1 to 0 over this many of the model's first steps.
        By default that is half of the first call of ``learn``, at most 10,000, and none for weights that are already trained;
        and where episodes neither terminate nor find any reward, the chance stays at up to a half.
    :param max_hold: Uniform actions are held for a random number of steps. It is at most this divided by the cube of the
        action's dimension, or up to this itself while no reward is found. An Actor's noise is held too, while they last.
    :param recency: How much batches prefer recent transitions. For three quarters of each, a transition's chance grows
        as this power of its place in the buffer. By default it is 4, or 0 for a buffer that has a ``sample`` of its own.
    :param compile: Whether to compile the update. ``"auto"`` does when enough updates are planned or done to repay it,
        and trains eagerly if it cannot. ``True`` raises if it cannot.
    :param target_update_interval: Move the target network once in this many updates
    :param use_sde: Must be False. It is here so that SAC's calls work.
    :param sde_sample_freq: As in SAC, it has no effect without gSDE
    :param use_sde_at_warmup: As in SAC, it has no effect without gSDE
    :param stats_window_size: Number of episodes that the logged success rate, length and reward average over
    :param tensorboard_log: The log location for TensorBoard (if None, no logging)
    :param policy_kwargs: Additional arguments to be passed to the policy on creation
    :param verbose: 0 for no output, 1 for info messages, 2 for debug messages
    :param seed: Seed for the pseudo random generators
    :param device: Device (cpu, cuda, ...) to run on. ``"auto"`` is the CPU.
    :param _init_setup_model: Whether to build the networks at the creation of the instance
    """

    #: Names the algorithm in saved files and in TensorBoard
    name: ClassVar[str]

    policy: QPolicy
    gradient_steps: int | None  # type: ignore[assignment]

    def __init__(
        self,
        policy: str | type[QPolicy],
        env: GymEnv | str | None,
        learning_rate: float | Schedule | None = None,
        buffer_size: int | None = None,
        learning_starts: int = 100,
        batch_size: int = 112,
        tau: float = 0.02,
        gamma: float = 0.99,
        train_freq: int | tuple[int, str] = 1,
        gradient_steps: int | None = None,
        action_noise: ActionNoise | None = None,
        replay_buffer_class: type[ReplayBuffer] | None = None,
        replay_buffer_kwargs: dict[str, Any] | None = None,
        optimize_memory_usage: bool = False,
        n_steps: int = 1,
        *,
        constraint: ConstraintFunction | None = None,
        target_policy_noise: float = 0.1,
        pessimism: float | None = None,
        uniform_steps: int | None = None,
        max_hold: int = 100,
        recency: float | None = None,
        compile: bool | Literal["auto"] = "auto",
        target_update_interval: int = 1,
        use_sde: bool = False,
        sde_sample_freq: int = -1,
        use_sde_at_warmup: bool = False,
        stats_window_size: int = 100,
        tensorboard_log: str | None = None,
        policy_kwargs: dict[str, Any] | None = None,
        verbose: int = 0,
        seed: int | None = None,
        device: th.device | str = "auto",
        _init_setup_model: bool = True,
    ):
        if env is not None:
            env = maybe_make_env(env, verbose)
            make_actions(self._wrap_env(env, monitor_wrapper=False).action_space)
        super().__init__(
            policy,
            env,  # type: ignore[arg-type]
            learning_rate,  # type: ignore[arg-type]
            buffer_size,  # type: ignore[arg-type]
            learning_starts,
            batch_size,
            tau,
            gamma,
            train_freq,
            gradient_steps,  # type: ignore[arg-type]
            action_noise=action_noise,
            replay_buffer_class=replay_buffer_class,
            replay_buffer_kwargs=replay_buffer_kwargs,
            optimize_memory_usage=optimize_memory_usage,
            n_steps=n_steps,
            policy_kwargs=policy_kwargs,
            stats_window_size=check_int("stats_window_size", stats_window_size),
            tensorboard_log=tensorboard_log,
            verbose=verbose,
            device=choose_device(device),
            seed=seed,
            sde_sample_freq=sde_sample_freq,
            use_sde_at_warmup=use_sde_at_warmup,
            sde_support=False,
            support_multi_env=True,
        )
        self.target_policy_noise = target_policy_noise
        self.pessimism = pessimism
        self.uniform_steps = uniform_steps
        self.max_hold = max_hold
        self.recency: float = recency  # type: ignore[assignment]
        self.constraint = constraint
        self.compile = compile
        self.target_update_interval = target_update_interval
        self.use_sde = use_sde
        # Saved with the model, so that a release with another default leaves the model's rate alone
        self._default_rate = DEFAULT_RATE
        # Unlike `num_timesteps`, this does not restart with each call of `learn`
        self._n_transitions = 0
        if _init_setup_model:
            self._setup_model()

    @property
    def constraint(self) -> ConstraintFunction | None:
        return vars(self)["constraint"]  # Under its own name, where SB3 saves and loads it

    @constraint.setter
    def constraint(self, function: ConstraintFunction | None) -> None:
        if hasattr(self, "policy"):
            self.policy.set_constraint(function)
        vars(self)["constraint"] = function

    def _check_arguments(self) -> None:
        """Convert and check the arguments. ``load`` writes its own onto the model, so this cannot be in the constructor."""
        if self.learning_rate is not None:
            self.learning_rate = check_rate("learning_rate", self.learning_rate)
        if self.buffer_size is None:
            self.buffer_size = allocation.default_size(self._transition_bytes())
        self.buffer_size = check_int("buffer_size", self.buffer_size)
        self.learning_starts = check_int("learning_starts", self.learning_starts, low=0)
        self.batch_size = check_int("batch_size", self.batch_size)
        self.tau = check_float("tau", self.tau, high=1)
        self.gamma = check_float("gamma", self.gamma, high=1)
        if self.gradient_steps is not None:
            self.gradient_steps = check_int("gradient_steps", self.gradient_steps, low=-1)
        self.n_steps = check_int("n_steps", self.n_steps)
        self.target_policy_noise = check_float("target_policy_noise", self.target_policy_noise)
        self.target_update_interval = check_int("target_update_interval", self.target_update_interval)
        if self.pessimism is not None:
            self.pessimism = check_float("pessimism", self.pessimism, high=1)
        if self.uniform_steps is not None:
            self.uniform_steps = check_int("uniform_steps", self.uniform_steps, low=0)
        self.max_hold = check_int("max_hold", self.max_hold)
        self.optimize_memory_usage = check_bool("optimize_memory_usage", self.optimize_memory_usage)
        self.seed = None if self.seed is None else check_int("seed", self.seed, low=0)
        if self.compile not in ("auto", True, False):
            raise ValueError(f'`compile` must be "auto", True or False, not {self.compile!r}')
        if not isinstance(self.train_freq, TrainFreq):
            frequency, unit = self.train_freq if isinstance(self.train_freq, tuple | list) else (self.train_freq, "step")
            self.train_freq = (check_int("train_freq", frequency), unit)
        if self.action_noise is not None and not callable(self.action_noise):
            raise ValueError(f"`action_noise` must be an ActionNoise, not {self.action_noise!r}")
        if not issubclass(self.policy_class, self.policy_aliases["MlpPolicy"]):
            raise ValueError(f"`policy` must be one of {self.name}'s policies or a subclass, not {self.policy_class}")
        if self.use_sde or self.policy_kwargs.get("use_sde"):
            raise ValueError("`use_sde` must be False. For exploration that lasts, pass an OrnsteinUhlenbeckActionNoise.")
        check_names(
            "argument in `policy_kwargs`", self.policy_kwargs, [*argument_names(self.policy_class), *GSDE_POLICY_ARGUMENTS]
        )
        check_buffer_class(self.replay_buffer_class)
        self._check_wrappers(self._vec_normalize_env)

    def _extractor_class(self) -> Any:
        default = getattr(self.policy_class, "default_features_extractor", None)
        return self.policy_kwargs.get("features_extractor_class") or default

    def _check_wrappers(self, vec_normalize: VecNormalize | None) -> None:
        cnn_input = "bytes" if self.policy_kwargs.get("normalize_images", True) else "floats"
        check_vec_normalize(
            vec_normalize, self.observation_space, cnn_input if self._extractor_class() in (ImageEncoder, NatureCNN) else None
        )

    def set_env(self, env: GymEnv, force_reset: bool = True) -> None:
        env = self._wrap_env(env, self.verbose)
        self._check_wrappers(unwrap_vec_normalize(env))
        super().set_env(env, force_reset)
        if isinstance(buffer := vars(self).get("replay_buffer"), HerReplayBuffer):
            buffer.env = self.env

    def _setup_model(self) -> None:
        self._check_arguments()
        if isinstance(self.action_noise, VectorizedActionNoise) and self.action_noise.n_envs != self.n_envs:
            self.action_noise = self.action_noise.base_noise  # `learn` vectorizes it again
        if self.replay_buffer is None:
            self.replay_buffer = self._make_buffer(self.buffer_size)
        if self.recency is None:
            self.recency = DEFAULT_RECENCY * samples_uniformly(self.replay_buffer)
        self.recency = check_float("recency", self.recency)
        if self.recency and not samples_uniformly(self.replay_buffer):
            raise ValueError(f"`recency` must be 0 with {type(self.replay_buffer).__name__}, which chooses its own samples")

        # SB3 overwrites the buffer's two arguments with the class that it selects, and with `n_steps` and `gamma`.
        # We restore the user's, or a saved model would keep the old buffer when `load` is given a new `n_steps` or `gamma`.
        buffer_class, buffer_kwargs, policy_kwargs = self.replay_buffer_class, self.replay_buffer_kwargs, self.policy_kwargs
        self.replay_buffer_kwargs = dict(buffer_kwargs)
        unused = set(GSDE_POLICY_ARGUMENTS) - set(argument_names(self.policy_class))
        self.policy_kwargs = {name: value for name, value in policy_kwargs.items() if name not in unused}
        super()._setup_model()
        self.replay_buffer_class, self.replay_buffer_kwargs = buffer_class, dict(buffer_kwargs)
        self.policy_kwargs = dict(policy_kwargs)

        self.policy.set_constraint(self.constraint)
        self.policy.check_batch_size(self.batch_size)
        self.critic, self.critic_target = self.policy.critic, self.policy.critic_target

    @property  # type: ignore[override]
    def replay_buffer(self) -> ReplayBuffer | None:
        """A loaded model makes its buffer only when that is first used."""
        attributes = vars(self)
        if "replay_buffer" not in attributes:
            raise AttributeError("`replay_buffer` was deleted")
        if attributes["replay_buffer"] is NOT_YET_MADE:
            attributes["replay_buffer"] = self._make_buffer(self.buffer_size)
        return attributes["replay_buffer"]

    @replay_buffer.setter
    def replay_buffer(self, buffer: Any) -> None:
        vars(self)["replay_buffer"] = buffer

    @replay_buffer.deleter
    def replay_buffer(self) -> None:
        if "replay_buffer" not in vars(self):
            raise AttributeError("`replay_buffer` was deleted")
        del vars(self)["replay_buffer"]

    def _setup_learn(
        self, total_timesteps: int, callback: MaybeCallback = None, reset_num_timesteps: bool = True, *args: Any, **kwargs: Any
    ) -> tuple[int, BaseCallback]:
        if reset_num_timesteps or self._last_obs is None:
            self._forget_episodes()
        return super()._setup_learn(total_timesteps, callback, reset_num_timesteps, *args, **kwargs)

    def _forget_episodes(self) -> None:
        """Called when the environments are about to be reset."""

    def _transition_bytes(self) -> int:
        return allocation.transition_bytes(self.observation_space, make_actions(self.action_space).stored_space, self.env)

    def _make_buffer(self, size: int) -> ReplayBuffer:
        """As SB3 does, but for scaled actions of any structure, and with each frame stored once."""
        kwargs = dict(self.replay_buffer_kwargs)
        kwargs |= {"device": self.device, "n_envs": self.n_envs, "optimize_memory_usage": self.optimize_memory_usage}
        buffer_class: Any = self.replay_buffer_class
        if buffer_class is None and isinstance(self.observation_space, spaces.Dict):
            buffer_class = DictReplayBuffer
        elif buffer_class is None and self.n_steps > 1:
            buffer_class, kwargs = NStepReplayBuffer, kwargs | {"n_steps": self.n_steps, "gamma": self.gamma}
        elif buffer_class is not None and issubclass(buffer_class, HerReplayBuffer):
            kwargs["env"] = self.env  # It is needed only to sample, and `set_env` can give it

        arguments = buffer_class or ReplayBuffer, size, self.observation_space, make_actions(self.action_space).stored_space
        if self.replay_buffer_class in (None, HerReplayBuffer):
            allocation.check_size(size, self._transition_bytes())
            return allocation.make_frame_buffer(*arguments, **kwargs)
        buffer = buffer_class(*arguments[1:], **kwargs)
        if isinstance(buffer, NStepReplayBuffer) and "gamma" not in kwargs:
            buffer.gamma = self.gamma  # Named as the class, it would use a default of its own
        return buffer
