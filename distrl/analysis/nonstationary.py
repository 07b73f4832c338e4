"""The non-stationary regression test of Farebrother et al. 2024 (after Lyle et al. 2024).

A network fits y = sin(1e5 * f(x)) + b. At each stage, f is a new random network and b is larger.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from os import PathLike
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import Tensor, nn

from distrl.agent.heads import Backup, ValueHead, make_head
from distrl.agent.torsos.layers import Linear
from distrl.analysis import charts
from distrl.analysis.spreadsheets import to_csv
from distrl.config.schema import Env, Head
from distrl.errors import InputError
from distrl.runtime.gpus import usable_gpus
from distrl.storage.outputs import check_writable, write_files
from distrl.tasks.lookup import make_task
from distrl.tasks.vector import MultiGameVectorEnv

BIASES = (0, 8, 16, 24, 32)
MAX_IMAGES_BYTES = 2 << 30
_POINTS = 25  # on each stage's curve
_SIDE = 32  # images are scaled to CIFAR-10's size
_GAMES = "pong,breakout,boxing,seaquest,qbert,space_invaders,ms_pacman,enduro"


def probe(
    images: np.ndarray,
    kinds: Sequence[str],
    seeds: int,
    updates: int,
    batch_size: int,
    out: str | PathLike[str],
    say: Callable[[str], object],
) -> dict[str, np.ndarray]:
    """Returns each head's squared errors, (seeds, stages, points), and writes them as files."""
    check_writable(f"{out}/nonstationary.csv")
    settings = {"v_min": -40, "v_max": 40, "bins": 101, "squash": 0}
    heads = {kind: make_head(Head.model_validate(settings | {"kind": kind})) for kind in kinds}
    if any(kind.strip().lower() == "c51" for kind in kinds):
        raise InputError("c51 needs a next state's distribution, which a regression does not have")
    inputs, errors = _inputs(images), {}
    for kind, head in heads.items():
        with torch.random.fork_rng(devices=[]):
            runs = [list(_stages(inputs, head, seed, updates, batch_size)) for seed in range(seeds)]
        errors[kind] = np.array(runs)
        last = "  ".join(f"{error:.3f}" for error in errors[kind][..., -1].mean(axis=0))
        say(f"{kind}: mean squared error at the end of each stage: {last}")
    at = _logged(updates) + updates * np.arange(len(BIASES))[:, None]
    rows = [
        (kind, seed, BIASES[stage], int(at[stage, point]), float(error))
        for kind, each in errors.items()
        for (seed, stage, point), error in np.ndenumerate(each)
    ]
    table = to_csv(["head", "seed", "bias", "update", "mse"], rows)
    picture = charts.to_png(_figure(errors, at, updates))
    write_files(out, {"nonstationary.csv": table, "nonstationary.png": picture})
    return errors


def atari_frames(count: int) -> np.ndarray:
    """Distinct frames from random play of several games, as (count, 84, 84)."""
    config, rng = Env.model_validate({"games": _GAMES}), np.random.default_rng(0)
    task = make_task(config)
    frames: dict[bytes, np.ndarray] = {}
    with closing(MultiGameVectorEnv(task, range(len(task.spec.games)), 1, rng)) as envs:
        while len(frames) < count:
            for _ in range(3):  # frames in a row are too much alike
                step, _ = envs.step(rng.integers(task.spec.actions))
            frames |= {frame.tobytes(): frame.copy() for frame in step.frames}
    return np.stack(list(frames.values())[:count])


def read_images(path: Path) -> np.ndarray:
    """Maps a .npy file of images, as (N, H, W) or (N, C, H, W), and checks it."""
    try:
        images = np.lib.format.open_memmap(path.expanduser(), "r")  # which refuses pickles
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read {path} as a .npy array of numbers: {error}") from None
    channels_last = images.ndim == 4 and images.shape[3] <= 4
    images = np.moveaxis(images, 3, 1) if channels_last else images
    if images.dtype.kind not in "buif" or images.ndim not in (3, 4) or 0 in images.shape:
        raise InputError(f"{path} holds {images.dtype} {images.shape}, not images (N, H, W[, C])")
    if images.nbytes > MAX_IMAGES_BYTES or not np.isfinite(images).all():
        raise InputError(f"{path} is over {MAX_IMAGES_BYTES >> 30} GB, or has NaN or infinity")
    return images


def _inputs(images: np.ndarray) -> Tensor:
    """(N, C, 32, 32), with mean 0 and deviation 1."""
    images = images[:, None] if images.ndim == 3 else images
    parts = (
        torch.from_numpy(np.array(images[at : at + 256], "f")) for at in range(0, len(images), 256)
    )
    x = torch.cat([nn.functional.adaptive_avg_pool2d(part, _SIDE) for part in parts])
    x = (x - x.mean(0)) / (x - x.mean(0)).std().clamp_min(1e-12)
    return x.to("cuda" if usable_gpus()[0] else "cpu")


def _network(inputs: Tensor, outputs: int) -> nn.Module:
    layers = [nn.Conv2d(inputs.shape[1], 16, 4, 4), nn.ReLU(), nn.Conv2d(16, 32, 2, 2), nn.ReLU()]
    layers += [nn.Flatten(), Linear(32 * 4 * 4, 512), nn.ReLU(), Linear(512, outputs)]
    return nn.Sequential(*layers).to(inputs.device)


def _stages(
    inputs: Tensor, head: ValueHead, seed: int, updates: int, batch_size: int
) -> Iterator[list[float]]:
    torch.manual_seed(seed)  # the targets come first, so that all heads get the same
    with torch.no_grad():
        teachers = [_network(inputs, 1) for _ in BIASES]
        waves = [
            (1e5 * torch.cat([f(x) for x in inputs.split(1024)])[:, 0]).sin() for f in teachers
        ]
    network, head = _network(inputs, head.width), head.to(inputs.device)
    adam, logged = torch.optim.Adam(network.parameters(), 1e-3, fused=True), _logged(updates)
    for wave, bias in zip(waves, BIASES, strict=True):
        errors = []
        for _ in range(updates):
            rows = torch.randint(len(inputs), (batch_size,))
            outputs, y = network(inputs[rows]), wave[rows] + bias
            adam.zero_grad()
            head.loss(outputs, Backup(y, 0 * y, outputs.detach(), y)).mean().backward()
            adam.step()
            errors.append((head.value(outputs.detach()) - y).square().mean())
        yield [
            float(part.mean()) for part in torch.stack(errors).tensor_split(logged[:-1].tolist())
        ]


def _logged(updates: int) -> np.ndarray:
    """The updates, within a stage, at which a point ends."""
    return np.linspace(0, updates, min(updates, _POINTS) + 1).astype(int)[1:]


def _figure(errors: dict[str, np.ndarray], at: np.ndarray, updates: int) -> Figure:
    figure, (axes,) = charts.panels(1, list(errors))
    for index, each in enumerate(errors.values()):
        lines, colour = each.reshape(len(each), -1), charts.colour(index)
        axes.plot(at.ravel(), lines.mean(axis=0), color=colour)
        axes.fill_between(at.ravel(), lines.min(0), lines.max(0), color=colour, alpha=0.2, lw=0)
    for stage, bias in enumerate(BIASES):
        where = axes.get_xaxis_transform()
        axes.text((stage + 0.5) * updates, 1.02, f"b = {bias}", ha="center", transform=where)
    axes.set(xlabel="updates", ylabel="mean squared error", yscale="log")
    axes.set_ylim(top=2)  # the jump at a stage's start would flatten the rest
    return figure
