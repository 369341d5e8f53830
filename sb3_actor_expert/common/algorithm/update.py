from dataclasses import dataclass, fields
from typing import Any, Self

import torch as th

from sb3_actor_expert.common.critic import Transitions
from sb3_actor_expert.common.data.batch import Batch
from sb3_actor_expert.common.networks import is_frozen
from sb3_actor_expert.common.optim import optimizer_step
from sb3_actor_expert.common.policies import QPolicy
from sb3_actor_expert.common.types import Metrics, Scalar


@dataclass
class QLearningUpdate:
    """
    One step of Q-learning. It runs eagerly or compiled, so it has fixed shapes and never reads a tensor's value.

    It sees the policy, a batch and the fields below, and never the model. A ``Scalar`` is an input of the compiled graph,
    and is free to change. A change of any other field compiles again.
    """

    #: By the name of the network
    learning_rates: dict[str, Scalar]
    #: How far a batch stands for all that the model has learned from, from 0 to 1. Running statistics move that fast.
    trust: Scalar
    #: The share by which the value scale shrinks, where no target needs it
    forgetting: Scalar
    gamma: Scalar
    tau: Scalar
    target_policy_noise: Scalar
    pessimism: Scalar

    def step(self, policy: Any, batch: Batch) -> Metrics:
        """The observations of ``batch`` are already encoded."""
        return self.td_step(policy, self.make_transitions(policy, batch))

    def make_transitions(self, policy: QPolicy, batch: Batch) -> Transitions:
        """Extract the features of s and s', and choose a'."""
        features = policy.critic.features_extractor(batch.observations)
        with th.no_grad():
            next_features = policy.critic_target.features_extractor(batch.next_observations)
            project = policy.projection(batch.raw_observations[1])
            max_actions = policy.bootstrap_actions(batch.next_observations, next_features, project)
            next_actions = project(max_actions + policy.actions.noise(max_actions, self.target_policy_noise))
        assert batch.discounts is not None
        discounts = batch.discounts * (1 - batch.dones)
        return Transitions(
            features=features,
            actions=batch.actions.float(),
            rewards=batch.rewards.float().flatten(),
            discounts=discounts.float().flatten(),
            next_features=next_features,
            next_actions=next_actions,
            weights=1.0 if batch.weights is None else batch.weights.float().flatten(),
            trust=self.trust,
        )

    def td_step(self, policy: QPolicy, transitions: Transitions) -> Metrics:
        critic, target = policy.critic, policy.critic_target
        targets = critic.td_targets(target, transitions, self.pessimism)
        if critic.is_frozen:  # Its statistics and its value scale must not move either
            return {"q_value": targets.mean()}
        targets = critic.value_scale.update(transitions.rewards, targets, self.gamma, self.tau, self.forgetting)
        loss = critic.loss(transitions, targets)
        optimizer_step(critic.optimizer, loss, self.learning_rates["critic"])
        critic.constrain()
        critic.update_target(target, self.tau)
        return {"critic_loss": loss, "q_value": targets.mean()}

    @classmethod
    def from_attributes(cls, source: object, **given: Any) -> Self:
        """Take each field that is not ``given`` from the attribute of the same name."""
        for field in fields(cls):
            if field.name not in given:
                value = getattr(source, field.name)
                given[field.name] = float(value) if field.type is Scalar else value
        return cls(**given)


def apply_update(policy: QPolicy, update: QLearningUpdate, batch: Batch) -> Metrics:
    """Encode a batch from the replay buffer, once for all the networks, and learn from it."""
    critic, networks = policy.critic, policy.trained_networks().values()
    if not any(network.is_frozen for network in networks):  # New statistics would change a frozen network's outputs
        critic.normalizer.update(batch.observations, update.trust)
    obs, next_obs = (policy.augment(critic.encode(x)) for x in (batch.observations, batch.next_observations))

    # Of all the modules, only a features extractor can have a training mode that matters, such as dropout.
    # Switching is slow, so it is done in here, where a compiled update skips it.
    # A frozen one keeps its batch norm statistics too.
    extractors = [network.features_extractor.train(not is_frozen(network.features_extractor)) for network in networks]
    try:
        with th.enable_grad():
            metrics = update.step(
                policy, batch._replace(observations=obs, next_observations=next_obs, raw=batch.raw_observations)
            )
    finally:
        for extractor in extractors:
            extractor.eval()
    return {name: value.detach() for name, value in metrics.items()}
