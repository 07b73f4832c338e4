"""Runs roles in processes or in turn, and restarts those that are lost. It knows nothing of RL."""
