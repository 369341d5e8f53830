# An entry that sets only `policy` and `n_timesteps` trains with the defaults.
default: &default
  policy: MlpPolicy
  n_timesteps: !!float 1e6

Pendulum-v1:
  <<: *default
  n_timesteps: 8000

MountainCarContinuous-v0:
  <<: *default
  n_timesteps: 20000

LunarLanderContinuous-v3:
  <<: *default
  n_timesteps: 60000

BipedalWalker-v3:
  <<: *default
  n_timesteps: 120000

# From the highway-env package.
parking-v0:
  policy: MultiInputPolicy
  n_timesteps: 30000
  gamma: 0.98
  replay_buffer_class: HerReplayBuffer

BimodalBandit-v0:
  <<: *default
  n_timesteps: 750

MovingPeaksBandit-v0:
  <<: *default
  n_timesteps: 10000

Upwind-v0:
  <<: *default
  n_timesteps: 3000

PositioningStage-v0:
  <<: *default
  n_timesteps: 10000

Gantry-v0:
  <<: *default
  n_timesteps: 10000
  constraint: sb3_actor_expert.envs.limit_acceleration

# A stroke pays off long after it starts.
Swimmer-v5: &swimmer
  <<: *default
  n_timesteps: 60000
  gamma: 0.999
  n_steps: 5

Swimmer-v4: *swimmer
