"""Finds out what kind of logs a folder or bucket holds, and which of them the user chose."""

from dataclasses import dataclass
from pathlib import Path

from distrl.datasets import dqn_replay, minari_source, rl_unplugged
from distrl.datasets.parts import Logs, Part
from distrl.errors import InputError
from distrl.tasks.lookup import expanded


@dataclass(frozen=True)
class Choices:
    """The options of `distrl dataset import` that only some kinds of logs take."""

    runs: tuple[int, ...] = ()  # RL Unplugged
    checkpoints: int | None = None  # RL Unplugged
    wrappers: tuple[str, ...] | None = None  # Minari: in place of the recorded ones
    trust_code: bool = False  # Minari
    bins: int | None = None  # Minari, with Box actions
    roms: str | None = None  # Dopamine: "legacy" or "ale", in place of the guess from its files


def open_logs(source: str, game: str | None, choices: Choices) -> Logs:
    """The logs at a path or a bucket's URI, or under a Minari dataset's id."""
    folder = Path(source).expanduser()
    if dqn_replay.shard_numbers(folder):
        _check_unused(choices, "DQN Replay logs", "runs", "checkpoints", "wrappers", "bins")
        return dqn_replay.open_logs(folder, game, choices.roms)
    if data := minari_source.find_data(source):
        _check_unused(choices, "a Minari dataset", "runs", "checkpoints", "roms")
        minari = minari_source.MinariSource(
            data, game, choices.wrappers, choices.trust_code, choices.bins
        )
        return Logs(minari.env, minari.spec, [Part("episodes", 0, minari.moves)])
    names = [name.strip() for name in (game or "").split(",") if name.strip()]
    games = list(dict.fromkeys(each for name in names for each in expanded(name)))
    if logs := rl_unplugged.find_logs(source, games, set(choices.runs), choices.checkpoints):
        _check_unused(choices, "RL Unplugged", "wrappers", "bins", "roms")
        return logs
    if "://" in source:
        raise InputError(
            f"{source} holds no RL Unplugged episodes. Other logs must be in a local folder."
        )
    if not folder.exists():
        raise InputError(
            f"there is no folder {source}. If it is a Minari dataset's id, fetch that first with "
            "`minari download`."
        )
    raise InputError(
        f"{source} holds no RL Unplugged episodes, Minari dataset, or saves of Dopamine's buffer, "
        "which have names such as $store$_observation_ckpt.0.gz"
    )


def _check_unused(choices: Choices, kind: str, *options: str) -> None:
    for option in options:
        if getattr(choices, option) != getattr(Choices(), option):
            raise InputError(f"--{option} does not apply to {kind}")
