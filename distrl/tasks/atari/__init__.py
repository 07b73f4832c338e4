"""Atari games under the protocol of Machado et al. 2018."""
