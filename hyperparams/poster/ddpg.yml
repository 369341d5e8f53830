# The poster's DDPG: --algo ddpg. SB3's DDPG has one rate for both of its networks.
default:
  policy: MlpPolicy
  n_timesteps: !!float 1e6
  learning_rate: !!float 1e-3
  learning_starts: 32
  batch_size: 32
  tau: 0.01
  callback: sb3_actor_expert.common.noise.OrnsteinUhlenbeckExploration
  policy_kwargs:
    net_arch: [200, 200]
