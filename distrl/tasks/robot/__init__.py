"""Robot control with Q-Transformer: continuous actions, chosen one dimension at a time."""
