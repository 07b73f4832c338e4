"""The unit in which each game's rewards are learnt, so that their size does not matter."""

import numpy as np
import torch
from torch import Tensor

from distrl.agent.heads import MSE
from distrl.agent.network import QNetwork

# A head with no range of its own is a regression, which reaches large values only slowly.
_LARGEST_UNBOUNDED_REWARD = 30


class RewardScaling:
    """Measures rewards as they reach the learner, and sets the networks' `reward_scale`.

    A game's scale is the median size of its first rewards that are not 0. It then stays, unless a
    reward comes that is too large for the head in that unit: then it grows just enough.
    """

    def __init__(self, online: QNetwork, target: QNetwork, gamma: float) -> None:
        self._networks = [online] if target is online else [online, target]
        ends = [end for end in (online.head.v_max, -online.head.v_min) if end > 0]
        reach = min(ends) * max(1 - gamma, 1e-3) / 1.2
        self._largest_reward = reach if np.isfinite(reach) else _LARGEST_UNBOUNDED_REWARD
        self._median, self._largest = np.zeros((2, len(online.spec.games)))

    def observe(self, games: np.ndarray, rewards: np.ndarray) -> None:
        """Notes the (S, L) rewards of new segments, given each one's game."""
        sizes = np.abs(rewards)
        np.maximum.at(self._largest, games, sizes.max(axis=1))
        for game in np.flatnonzero((self._median == 0) & (self._largest > 0)):
            own = sizes[games == game]
            self._median[game] = np.median(own[own > 0])

    def wanted(self) -> Tensor:
        """Each game's scale in the light of all that was observed, or 0 if it has had no reward."""
        held = self._networks[0].reward_scale
        median, largest = held.new_tensor(self._median), held.new_tensor(self._largest)
        return torch.where(held > 0, held, median).maximum(largest / self._largest_reward)

    @torch.no_grad()
    def apply(self, scale: Tensor) -> None:
        """Sets the scales. A linear head keeps its Q-values, as in PopArt (van Hasselt 2016)."""
        old = self._networks[0].reward_scale.clone()
        grown = ((old > 0) & (scale > old)).nonzero()[:, 0].tolist()
        for network in self._networks:
            network.reward_scale.copy_(scale)
            for game in grown if isinstance(network.head, MSE) else []:
                for parameter in network.games.layers[game].parameters():
                    parameter.mul_(old[game] / scale[game])
