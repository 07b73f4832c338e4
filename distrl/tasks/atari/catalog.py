"""ALE's games, the suites, and reference scores.

games.csv lists each ROM's action count, because loading 57 ROMs to ask takes seconds, and
loading an unplayable one (0 actions) ends the process. Its random and human scores are DeepMind's
(Mnih et al. 2015, Wang et al. 2016), as tabulated in dqn_zoo.
"""

import csv
import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from distrl.scores import interquartile_mean

_ROWS = list(csv.DictReader(Path(__file__).with_name("games.csv").read_text().splitlines()))
ACTIONS = {row["game"]: int(row["actions"]) for row in _ROWS}
_REFERENCE = {r["game"]: (float(r["random"]), float(r["human"])) for r in _ROWS if r["human"]}

# The games of Atari-100k (Kaiser et al. 2020).
_ATARI26 = """
alien amidar assault asterix bank_heist battle_zone boxing breakout chopper_command crazy_climber
demon_attack freeway frostbite gopher hero jamesbond kangaroo krull kung_fu_master ms_pacman pong
private_eye qbert road_runner seaquest up_n_down
"""
_ATARI40 = """
amidar assault asterix atlantis bank_heist battle_zone beam_rider boxing breakout carnival
centipede chopper_command crazy_climber demon_attack double_dunk enduro fishing_derby freeway
frostbite gopher gravitar hero ice_hockey jamesbond kangaroo krull kung_fu_master name_this_game
phoenix pooyan qbert riverraid robotank seaquest time_pilot up_n_down video_pinball wizard_of_wor
yars_revenge zaxxon
"""
SUITES = {
    "atari5": ["battle_zone", "double_dunk", "name_this_game", "phoenix", "qbert"],
    "atari26": _ATARI26.split(),
    "atari40": _ATARI40.split(),
    "atari57": list(_REFERENCE),
}


def _letters(name: str) -> str:
    return re.sub(r"[\s_*'.-]", "", name.lower())


_BY_LETTERS = {_letters(name): name for name in (*ACTIONS, *SUITES)}


def canonical(name: str) -> str:
    """`MsPacman`, `ms-pacman` and `ALE/MsPacman-v5` are ms_pacman; other names pass through.

    A variant's name ends in its mode and difficulty, as in asteroids_m3_d0, and the suite of all
    of a game's is asteroids_variants.
    """
    bare = re.sub(r"(?i)^ALE/(.*?)(-v5)?$", r"\1", name.strip())
    parts = re.fullmatch(r"(.*?)(?:m(\d{1,9})d(\d{1,9})|(variants))?", _letters(bare))
    if parts is None or (game := _BY_LETTERS.get(parts[1])) is None:
        return name
    if parts[2]:
        return f"{game}_m{int(parts[2])}_d{int(parts[3])}"
    return f"{game}_variants" if parts[4] else game


def variant(game: str) -> tuple[str, int, int] | None:
    """A variant's ROM, mode and difficulty, or None for any other name."""
    parts = re.fullmatch(r"(\w+)_m(\d+)_d(\d+)", game)
    return (parts[1], int(parts[2]), int(parts[3])) if parts and parts[1] in ACTIONS else None


def rom_of(game: str) -> str:
    """The ROM of a game or of a game's variant."""
    return (variant(game) or (game,))[0]


def reference_scores(game: str) -> tuple[float, float] | None:
    """The game's scores under random play and under human play, if they are known."""
    return _REFERENCE.get(game)


def human_normalised[Score: (float, np.ndarray)](scores: Mapping[str, Score]) -> dict[str, Score]:
    """Scores on a scale where 0 is random play and 1 is human. Games with no reference scores are
    left out.
    """
    return {
        game: (score - _REFERENCE[game][0]) / (_REFERENCE[game][1] - _REFERENCE[game][0])
        for game, score in scores.items()
        if game in _REFERENCE
    }


def normalised_iqm(scores: Mapping[str, float]) -> float | None:
    """The interquartile mean of human-normalised scores, or None if no game has one."""
    normalised = list(human_normalised(scores).values())
    return float(interquartile_mean(normalised)) if normalised else None
