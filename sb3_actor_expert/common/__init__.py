"""What the algorithms share: the Q-learning loop, the policy and critic bases, and the compiled update."""
