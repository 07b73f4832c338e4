"""Shrink and perturb (Ash and Adams 2020): learner.loss=examples.resets:Resets"""

import copy

import distrl


class Resets(distrl.QLearning):
    """Q-learning that now and then moves the torso part of the way to new random weights."""

    is_per_sample = True

    def __init__(self, updates=5000, share=0.2):
        super().__init__()
        self.interval, self.share = updates, share

    def on_interval(self, online, target):
        fresh = copy.deepcopy(online.torso)
        for layer in fresh.modules():
            if hasattr(layer, "reset_parameters"):
                layer.reset_parameters()
        for weight, new in zip(online.torso.parameters(), fresh.parameters(), strict=True):
            weight.lerp_(new, self.share)  # in place, which a CUDA graph needs
        target.load_state_dict(online.state_dict())
