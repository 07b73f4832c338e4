"""A second, plain statement of Wordle's rules, against which distrl's is tested."""

import numpy as np

from distrl.tasks.wordle.board import LAYOUT

TINY = ["run.driver=local", "learner.device=cpu", "learner.threads=1", "learner.precision=float32"]
TINY += ["network.width=1", "network.depth=1", "learner.batch_size=16", "replay.capacity=4000"]


def colours_of(guess, secret):
    left = [theirs for mine, theirs in zip(guess, secret, strict=True) if mine != theirs]
    colours = ""
    for mine, theirs in zip(guess, secret, strict=True):
        if mine == theirs:
            colours += "g"
        elif mine in left:
            left.remove(mine)
            colours += "y"
        else:
            colours += "b"
    return colours


def consistent_with(turns, words):
    return [word for word in words if all(colours_of(g, word) == seen for g, seen in turns)]


def turns_of(frame):
    """A frame as (guess, colours) pairs. An unfinished guess has no colours."""
    board = LAYOUT.unpack(frame)
    return [
        ("".join(chr(96 + x) for x in letters if x), "".join(" byg"[x] for x in colours if x))
        for letters, colours in zip(board["letters"], board["colours"], strict=True)
        if letters.any()
    ]


def frames_of(games):
    """Games, each a list of (guess, colours) pairs, as frames."""
    letters, colours = np.zeros((2, len(games), 6, 5), np.uint8)
    for index, turns in enumerate(games):
        for turn, (guess, seen) in enumerate(turns):
            letters[index, turn, : len(guess)] = [ord(x) - 96 for x in guess]
            colours[index, turn, : len(seen)] = [" byg".index(x) for x in seen]
    return LAYOUT.pack(letters=letters, colours=colours)
