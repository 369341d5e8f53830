# The poster's AE+: --algo actor_expert.
default: &default
  policy: MlpPolicy
  n_timesteps: !!float 1e6
  learning_starts: 32
  uniform_steps: 0
  max_hold: 1
  recency: 0
  batch_size: 32
  tau: 0.01
  learning_rate: !!float 1e-4
  qf_learning_rate: !!float 1e-3
  actor_batch_size: 32
  n_candidates: 10
  n_uniform_candidates: 0
  elite_fraction: 0.6
  ascent_steps: 10
  ascent_step_size: 0.01
  normalize_ascent: false
  one_component_per_peak: false
  smoothing: 0
  caution: 0
  focus: 0
  averaging: 0
  target_policy_noise: 0
  policy_kwargs: &policy
    features_extractor_class: sb3_actor_expert.common.networks.HiddenLayerExtractor
    share_features_extractor: true
    net_arch: [200]
    n_components: 2
    min_std: 0.37
    max_std: 2.72
    n_critics: 1
    n_bins: null
    batch_norm: false
    layer_norm: false
    normalize_values: false

# The poster's settings are in the environment's units. These actions span [-2, 2], so the scaled settings shrink.
Pendulum-v1: &wide_actions
  <<: *default
  ascent_step_size: 0.0025
  policy_kwargs:
    <<: *policy
    min_std: 0.185
    max_std: 1.36

BimodalBandit-v0:
  <<: *wide_actions
  n_timesteps: 750
