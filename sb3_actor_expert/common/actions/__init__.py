"""What the actions are, and how the best of them are found."""
