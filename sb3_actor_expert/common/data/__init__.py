"""Transitions on their way into and out of the replay buffer."""
