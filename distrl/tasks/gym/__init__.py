"""Gymnasium envs with discrete actions."""
