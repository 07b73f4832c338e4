"""Random shifts of the screen (Kostrikov et al. 2020): learner.loss=examples.shifts:Shifts"""

import torch

import distrl


class Shifts(distrl.QLearning):
    """Q-learning on screens that are each moved by up to `pixels`, with their edges repeated."""

    def __init__(self, pixels=2):
        super().__init__()
        self.pixels = pixels

    def forward(self, online, target, batch):
        shifted = {name: self.shifted(batch[name]) for name in ("obs", "next_obs")}
        return super().forward(online, target, batch | shifted)

    def shifted(self, screens):
        count, _, height, width = screens.shape
        device = screens.device
        moves = torch.randint(-self.pixels, self.pixels + 1, (2, count, 1), device=device)
        rows = (torch.arange(height, device=device) + moves[0]).clamp(0, height - 1)
        columns = (torch.arange(width, device=device) + moves[1]).clamp(0, width - 1)
        sample = torch.arange(count, device=device)[:, None, None]
        pixels = screens.movedim(1, -1)[sample, rows[:, :, None], columns[:, None, :]]
        return pixels.movedim(-1, 1)
