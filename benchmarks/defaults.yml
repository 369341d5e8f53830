# Any algorithm with its own defaults. The runner sets the number of steps.
default:
  policy: MlpPolicy
  n_timesteps: 1
