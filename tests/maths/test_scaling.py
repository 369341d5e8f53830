"""The work of an update, counted and not timed."""

import numpy as np
import pytest
import torch as th
from gymnasium import spaces

from tests.helpers import IMAGE, SpacesEnv, small


def events_of_an_update(model):
    with th.profiler.profile(profile_memory=True, with_flops=True) as profile:
        model.train(1)
    return profile.events()


def operations_and_bytes(n_candidates=4, batch_size=16, action_dim=3):
    env = SpacesEnv(action_space=spaces.Box(-1, 1, (action_dim,)))
    model = small(env=env, n_candidates=n_candidates, batch_size=batch_size, actor_batch_size=batch_size).learn(12)
    return np.sum([(event.flops or 0, max(event.self_cpu_memory_usage, 0)) for event in events_of_an_update(model)], axis=0)


@pytest.mark.parametrize(("name", "size"), [("n_candidates", 40), ("batch_size", 100), ("action_dim", 10)])
def test_ten_times_the_size_is_at_most_ten_times_the_work(name, size):
    growth = operations_and_bytes(**{name: 10 * size}) / operations_and_bytes(**{name: size})
    assert np.all((growth > 2) & (growth <= 10))


def test_images_are_encoded_once_a_state_however_many_candidates():
    def convolution_operations(n_candidates):
        model = small(env=SpacesEnv(IMAGE), policy="CnnPolicy", n_candidates=n_candidates).learn(12)
        return sum(event.flops for event in events_of_an_update(model) if event.name == "aten::conv2d")

    assert convolution_operations(40) == convolution_operations(4) > 0
