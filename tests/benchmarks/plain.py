"""The update as a first draft in PyTorch has it: eager, float32, on a batch that stays put."""

import copy

import torch
from torch import nn

from distrl.agent.heads import HLGauss
from distrl.agent.torsos import make_torso
from distrl.config.schema import Network


def plain_network(kind, outputs):
    """distrl's layers, in PyTorch's own classes."""
    torso, features = make_torso(Network(kind=kind), (4, 84, 84))
    layers = [
        nn.Linear(m.in_features, m.out_features) if isinstance(m, nn.Linear) else m for m in torso
    ]
    return nn.Sequential(*layers, nn.Linear(features, outputs))


def plain_update(kind, spec, size, device, bins=1, double=False, tuned=False):
    """A function that does one update. `tuned` adds channels-last and fused Adam."""
    layout = torch.channels_last if tuned else torch.contiguous_format
    actions, rows = spec.actions[0], torch.arange(size, device=device)
    online = plain_network(kind, actions * bins).to(device, memory_format=layout)
    target, adam = copy.deepcopy(online), torch.optim.Adam(online.parameters(), fused=tuned or None)
    head = HLGauss(bins=bins).to(device) if bins > 1 else None
    frames = torch.randint(256, (2, size, 4, 84, 84), dtype=torch.uint8, device=device)
    obs, next_obs = (stacks.contiguous(memory_format=layout) for stacks in frames)
    action, reward = (
        torch.randint(actions, (size,), device=device),
        torch.randn(size, device=device),
    )

    def outputs(network, stacks):
        return network(stacks.float() / 255).view(size, actions, bins)

    def values(network, stacks):
        found = outputs(network, stacks)
        return head.value(found) if head else found[..., 0]

    def update():
        with torch.no_grad():
            next_q = values(target, next_obs)
            best = (values(online, next_obs) if double else next_q).argmax(1)
            y = reward + 0.99 * next_q[rows, best]
        taken = outputs(online, obs)[rows, action]
        if head:
            loss = nn.functional.cross_entropy(taken, head.target(y))
        else:
            loss = nn.functional.mse_loss(taken[:, 0], y)
        adam.zero_grad()
        loss.backward()
        adam.step()

    return update
