"""Trains RLtools' SAC and prints its curve. It is a script of its own, since RLtools' MKL clashes with torch's."""

import argparse
import itertools
import json

import gymnasium as gym
import numpy as np
import rltools

from benchmarks.clock import N_EPISODES, Clock
from benchmarks.tasks import mean_return


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("env")
    parser.add_argument("seed", type=int)
    parser.add_argument("seconds", type=float)
    args = parser.parse_args()

    def make_env() -> gym.Env:
        scaled = gym.wrappers.RescaleAction(gym.make(args.env), np.float32(-1), np.float32(1))
        scaled.reset(seed=args.seed)
        return scaled

    # Its compiling is not counted
    limits = {"STEP_LIMIT": 10**7, "REPLAY_BUFFER_CAP": 10**6, "EPISODE_STEP_LIMIT": 1000}
    state = rltools.SAC(make_env, enable_evaluation=False, interface_name=args.env.split("-")[0], **limits).State(args.seed)
    clock = Clock(args.seconds, lambda: mean_return(state.action, make_env(), N_EPISODES))
    for step in itertools.count(1):
        state.step()
        if not clock.goes_on(step):
            break
    print(json.dumps(clock.curve))


if __name__ == "__main__":
    main()
