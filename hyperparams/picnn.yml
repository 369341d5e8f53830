# An entry that sets only `policy` and `n_timesteps` trains with the defaults.
default: &default
  policy: MlpPolicy
  n_timesteps: !!float 1e6

Pendulum-v1:
  <<: *default
  n_timesteps: 15000

BimodalBandit-v0:
  <<: *default
  n_timesteps: 750
