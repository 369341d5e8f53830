# The poster's QT-Opt: --algo qt_opt.
default:
  policy: MlpPolicy
  n_timesteps: !!float 1e6
  learning_starts: 32
  uniform_steps: 0
  max_hold: 1
  recency: 0
  batch_size: 32
  tau: 0.01
  target_policy_noise: 0
  learning_rate: !!float 1e-3
  policy_kwargs:
    features_extractor_class: sb3_actor_expert.common.networks.HiddenLayerExtractor
    net_arch: [200]
    n_samples: 64
    n_elites: 6
    n_bins: null
    batch_norm: false
    exploration_std: 0
    normalize_observations: false
    normalize_values: false
