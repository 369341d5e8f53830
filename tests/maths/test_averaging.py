"""The running average of the Actor's weights."""

import numpy as np
import pytest
import torch as th

from sb3_actor_expert import ActorExpert
from sb3_actor_expert.common.networks import HiddenLayerExtractor
from tests.helpers import small

#: Adam turns a gradient that is only rounding error into a full step
SGD = {"optimizer_class": th.optim.SGD}


def actor_weights(model):
    return model.actor.parameters_to_vector()


def test_the_actor_is_the_average_of_weights_that_train_as_without_it():
    history = []
    plain = small(averaging=0, uniform_steps=0, learning_rate=0.05, policy_kwargs=SGD)
    plain.learn(30, lambda *_: history.append(actor_weights(plain)) or True)
    average, *later = [*history[10:], actor_weights(plain)]
    for n_updates, latest in enumerate(later):
        average = average + (latest - average) / (1 + 2 * np.sqrt(n_updates))
    assert np.abs(average - latest).max() > 1e-2

    model = small(averaging=2, uniform_steps=0, learning_rate=0.05, policy_kwargs=SGD).learn(30)
    np.testing.assert_allclose(actor_weights(model), average, atol=1e-4)
    np.testing.assert_allclose(model.replay_buffer.actions, plain.replay_buffer.actions, atol=1e-4)
    np.testing.assert_allclose(model.critic.parameters_to_vector(), plain.critic.parameters_to_vector(), atol=1e-4)


def test_rollouts_through_an_overridden_predict_are_free_of_the_average():
    class Overriding(ActorExpert):
        def predict(self, *args, **kwargs):
            return super().predict(*args, **kwargs)

    def actions(averaging):
        model = small(Overriding, averaging=averaging, uniform_steps=0, learning_rate=0.05, policy_kwargs=SGD)
        return model.learn(30).replay_buffer.actions

    np.testing.assert_allclose(actions(averaging=2), actions(averaging=0), atol=1e-4)


def test_a_rate_of_zero_holds_the_average_still():
    model = small().learn(20)
    before, model.learning_rate = actor_weights(model), 0
    np.testing.assert_array_equal(actor_weights(model.learn(5, reset_num_timesteps=False)), before)


def test_a_failed_update_leaves_the_average(monkeypatch):
    model = small().learn(20)
    before = actor_weights(model)
    monkeypatch.setattr(model.critic, "constrain", lambda: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        model.train(1)
    np.testing.assert_array_equal(actor_weights(model), before)


def test_by_default_no_average_lags_behind_an_extractor_that_learns():
    assert small().averaging > 0
    assert small(policy_kwargs={"features_extractor_class": HiddenLayerExtractor}).averaging == 0
