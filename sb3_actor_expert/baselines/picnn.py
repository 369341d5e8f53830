from collections.abc import Callable
from itertools import pairwise
from typing import Any, ClassVar

import torch as th
from torch import nn

from sb3_actor_expert.baselines import bundle_entropy
from sb3_actor_expert.common.algorithm import ContinuousQLearning
from sb3_actor_expert.common.arguments import check_float, check_int
from sb3_actor_expert.common.critic import Critic
from sb3_actor_expert.common.encoders import DictEncoder, ImageEncoder
from sb3_actor_expert.common.policies import GreedyPolicy
from sb3_actor_expert.common.saving.defaults import takes_saved_defaults


class ConvexLayer(nn.Module):
    """W (z * relu(A u)) + U (a * B u) + C u, for state path u. It is convex in the action a while z is and W >= 0."""

    def __init__(self, state_dim: int, action_dim: int, n_inputs: int, n_outputs: int):
        super().__init__()
        self.sizes = [n_inputs, action_dim, n_outputs]
        self.from_state = nn.Linear(state_dim, sum(self.sizes))
        self.from_action = nn.Linear(action_dim, n_outputs, bias=False)
        self.from_convex = nn.Parameter(th.rand(n_inputs, n_outputs) / n_inputs) if n_inputs else None
        with th.no_grad():
            self.from_state.bias[: n_inputs + action_dim] += 1  # Open gates let the action matter from the start

    def conditioned_on(self, state: th.Tensor) -> Callable[[th.Tensor, th.Tensor], th.Tensor]:
        convex_gate, action_gate, offset = self.from_state(state).split(self.sizes, dim=1)

        def layer(convex: th.Tensor, actions: th.Tensor) -> th.Tensor:
            output = self.from_action(actions * action_gate) + offset
            return output if self.from_convex is None else output + (convex * convex_gate.relu()) @ self.from_convex

        return layer


class ConcaveCritic(Critic):
    """Q(s, a) = -f(s, a) + c H((a + 1) / 2), with f convex in the action and H the binary entropy."""

    def __init__(self, *, net_arch: list[int], activation_fn: type[nn.Module], entropy_coef: float, **kwargs: Any):
        super().__init__(**kwargs)
        self.entropy_coef = entropy_coef
        state_dims = [self.features_dim, *net_arch]
        self.state_layers = nn.ModuleList(
            nn.Sequential(nn.Linear(n_inputs, n_outputs), activation_fn() if depth < len(net_arch) else nn.Identity())
            for depth, (n_inputs, n_outputs) in enumerate(pairwise(state_dims), start=1)
        )
        self.convex_layers: Any = nn.ModuleList(
            ConvexLayer(state_dim, self.action_dim, n_inputs, n_outputs)
            for state_dim, (n_inputs, n_outputs) in zip(state_dims, pairwise([0, *net_arch, 1]), strict=True)
        )

    def convex_function(self, features: th.Tensor) -> Callable[[th.Tensor], th.Tensor]:
        """f as a function of the actions alone, with the state path computed once."""
        states = [features]
        for state_layer in self.state_layers:
            states.append(state_layer(states[-1]))
        first, *others = (layer.conditioned_on(state) for layer, state in zip(self.convex_layers, states, strict=True))

        def f(actions: th.Tensor) -> th.Tensor:
            convex = first(actions, actions)
            for layer in others:
                convex = layer(convex.relu(), actions)
            return convex.squeeze(-1)

        return f

    def values(self, features: th.Tensor, actions: th.Tensor) -> th.Tensor:
        entropy = bundle_entropy.entropy(((actions + 1) / 2).clamp(0, 1))
        return (self.entropy_coef * entropy - self.convex_function(features)(actions)).unsqueeze(0)

    @th.no_grad()
    def constrain(self) -> None:
        for layer in self.convex_layers[1:]:
            layer.from_convex.clamp_(min=0)


class PICNNPolicy(GreedyPolicy):
    """
    It takes the arguments of :class:`GreedyPolicy`, where ``activation_fn`` is the state path's, and these:

    :param n_rounds: Rounds of the bundle entropy method
    :param entropy_coef: Weight of the entropy in Q. It is 1 on the poster, where values are not normalized.
    """

    not_exportable = "its argmax differentiates the network, which an exported program cannot do"

    critic: ConcaveCritic

    @takes_saved_defaults
    def __init__(self, *args: Any, n_rounds: int = 5, entropy_coef: float = 0.002, **kwargs: Any):
        self.n_rounds = check_int("n_rounds", n_rounds)
        self.entropy_coef = check_float("entropy_coef", entropy_coef, above=True)
        super().__init__(*args, **kwargs)

    def make_critic(self, **kwargs: Any) -> ConcaveCritic:
        return ConcaveCritic(entropy_coef=self.entropy_coef, **kwargs)

    def argmax(self, critic: ConcaveCritic, features: th.Tensor) -> th.Tensor:
        with th.inference_mode(False), th.no_grad():  # The search differentiates f, even if the caller is in inference mode
            f = critic.convex_function(features)
            center = th.full((features.shape[0], critic.action_dim), 0.5, device=features.device)
            return 2 * bundle_entropy.minimize(lambda x: f(2 * x - 1) / self.entropy_coef, center, self.n_rounds) - 1


MlpPolicy = PICNNPolicy


class CnnPolicy(PICNNPolicy):
    default_features_extractor = ImageEncoder


class MultiInputPolicy(PICNNPolicy):
    default_features_extractor = DictEncoder


class PICNN(ContinuousQLearning):
    """
    Partially Input Convex Neural Network: Q is concave in the action, and the bundle entropy method finds its argmax.

    Paper: https://arxiv.org/abs/1609.07152
    """

    name = "PICNN"
    policy_aliases: ClassVar = {"MlpPolicy": MlpPolicy, "CnnPolicy": CnnPolicy, "MultiInputPolicy": MultiInputPolicy}
