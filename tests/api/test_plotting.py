import numpy as np
import pytest
from gymnasium import spaces
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from sb3_actor_expert.plotting import PlotQCallback, plot_q
from tests.helpers import SpacesEnv, assert_same_weights, small

OBS = np.zeros(1)


def make_env():
    return SpacesEnv(action_space=spaces.Box(np.float32([-1, 2, 0]), np.float32([1, 12, 1])))


def test_the_curve_is_q_through_the_greedy_action(algorithm):
    model = small(algorithm, make_env()).learn(20)
    greedy, _ = model.predict(OBS, deterministic=True)
    ax = plot_q(model, OBS, dims=[1]).axes[0]
    x, q = ax.lines[0].get_data()
    np.testing.assert_allclose(q, model.q_values(OBS, [[greedy[0], a, greedy[2]] for a in x]), atol=1e-5)
    assert (x[0], x[-1], ax.lines[1].get_xdata()[0]) == (2, 12, greedy[1])
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("action[1]", "Q")


def test_the_density_is_in_the_environments_units():
    model = small(env=make_env(), policy_kwargs={"min_std": 0.1, "max_std": 0.1})
    outline = plot_q(model, OBS, dims=[1]).axes[1].collections[0].get_paths()[0].vertices
    assert abs(np.trapezoid(outline[:, 1], outline[:, 0])) == pytest.approx(1, abs=0.01)


def test_two_dimensions(algorithm, tmp_path):
    model = small(algorithm, make_env()).learn(20)
    model.replay_buffer = None  # Users drop it to make room
    figure = plot_q(model, OBS, dims=[2, 1])
    figure.savefig(tmp_path / "q.png")
    assert (figure.axes[0].get_xlim(), figure.axes[0].get_ylim()) == ((0, 1), (2, 12))


@pytest.mark.parametrize("dims", [[], [3], [0, 0], [0, 1, 2]])
def test_bad_dims(dims):
    with pytest.raises(ValueError, match="`dims`"):
        plot_q(small(env=make_env()), OBS, dims)


def test_the_callback_logs_pictures_and_leaves_training_alone(tmp_path):
    model = small(env=make_env(), tensorboard_log=str(tmp_path)).learn(30, PlotQCallback(plot_freq=15))
    assert [image.step for image in EventAccumulator(str(tmp_path / "ActorExpert_1")).Reload().Images("plots/q")] == [15, 30]
    assert_same_weights(model, small(env=make_env()).learn(30))
    with pytest.raises(ValueError, match="tensorboard_log"):
        small().learn(1, PlotQCallback())
