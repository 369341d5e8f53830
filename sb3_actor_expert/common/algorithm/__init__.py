from sb3_actor_expert.common.algorithm.q_learning import ContinuousQLearning

__all__ = ["ContinuousQLearning"]
