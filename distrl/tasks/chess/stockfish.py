"""Stockfish, as a separate process that speaks the Universal Chess Interface (UCI)."""

import math
import os
import re
import shutil
import subprocess
import threading
import weakref
from contextlib import suppress
from typing import NamedTuple

from distrl import heartbeat
from distrl.errors import InputError, RunError
from distrl.tasks.chess.position import Position

# The program is named by the environment and never by a setting, since settings are stored with
# runs and datasets, which come from other people.
VARIABLE = "DISTRL_STOCKFISH"

_DEBIANS_FOLDER = "/usr/games"  # which root's PATH lacks
_START_SECONDS = 20
_PER_CENTIPAWN = 0.00368208  # Lichess's fit to its players' results
_INFO = re.compile(r"info depth (\d+) .*? score (cp|mate) (-?\d+) nodes .*? pv (\w+) ?(\w*)")


class Line(NamedTuple):
    """What a search found for one move."""

    move: str
    value: float  # the win probability of the side that plays it
    reply: str  # the best answer, or "" if the search gives none


def find_stockfish() -> str:
    """The program's path. Raises `InputError` if it is not installed."""
    folders = os.pathsep.join([*os.get_exec_path(), _DEBIANS_FOLDER])
    named = os.environ.get(VARIABLE)
    if path := shutil.which(named or "stockfish", path=folders):
        return path
    if named:
        raise InputError(f"{VARIABLE}={named} is not a program that can be run")
    raise InputError(
        "chess needs Stockfish: apt install stockfish, brew install stockfish, or "
        f"conda install -c conda-forge stockfish; or set {VARIABLE} to its path"
    )


def win_probability(kind: str, score: int) -> float:
    """From a UCI score, in centipawns (cp) or in moves to mate, to a number from 0 to 1."""
    if kind == "mate":
        return 1.0 if score > 0 else 0.0
    return (1 + math.tanh(_PER_CENTIPAWN * score / 2)) / 2  # the sigmoid, with no overflow


def centipawns(probability: float) -> int:
    """The score that stands for a win probability, up to about 19 pawns either way."""
    probability = min(max(probability, 0.001), 0.999)
    return round(math.log(probability / (1 - probability)) / _PER_CENTIPAWN)


class Stockfish:
    """One single-threaded engine. The same searches in the same order give the same results."""

    def __init__(self) -> None:
        self._path = find_stockfish()
        self._multi_pv = 1  # how many moves the engine is set to report
        try:
            # In its own session, Ctrl-C leaves it to finish its work. It ends when its input does.
            self._process = subprocess.Popen(
                [self._path],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
                errors="replace",
                start_new_session=True,
            )
        except OSError as error:
            raise InputError(f"cannot run {self._path}: {error.strerror}") from None
        self._end = weakref.finalize(self, _end, self._process)
        deadline = threading.Timer(_START_SECONDS, self._process.kill)
        deadline.start()
        try:
            self._ask("uci", "uciok")
        except RunError:
            raise InputError(f"{self._path} does not answer as a UCI chess engine") from None
        finally:
            deadline.cancel()

    def search(self, position: Position, depth: int, moves: int) -> list[list[Line]]:
        """For each depth from 1 up, the best few `moves`, best first. There must be a legal one."""
        commands = f"position fen {position.fen}\ngo depth {depth}"
        if moves != self._multi_pv:
            commands = f"setoption name MultiPV value {moves}\n{commands}"
            self._multi_pv = moves
        found: dict[str, dict[str, Line]] = {}
        for reached, kind, score, move, reply in _INFO.findall(self._ask(commands, "bestmove")):
            line = Line(move, win_probability(kind, int(score)), reply)
            # A long search reports a depth several times, and the last report stands.
            found.setdefault(reached, {}).pop(move, None)
            found[reached][move] = line
        wanted = min(moves, len(position.moves))
        depths = [list(lines.values())[-wanted:] for lines in found.values()]
        if not depths or len(depths[-1]) < wanted:
            raise RunError(f"{self._path} did not value {wanted} moves in {position.fen}")
        return depths

    def close(self) -> None:
        """Ends the process, as dropping the last reference to this object also does."""
        self._end()

    def _ask(self, commands: str, last_word: str) -> str:
        """Sends commands, and returns the answer up to the line that starts with `last_word`."""
        source, sink = self._process.stdout, self._process.stdin
        answer: list[str] = []
        assert source is not None and sink is not None
        with suppress(BrokenPipeError):
            print(commands, file=sink, flush=True)
            for line in source:
                heartbeat.beat()
                if line.startswith(last_word):
                    return "".join(answer)
                answer.append(line)
        self.close()
        raise RunError(f"{self._path} ended with status {self._process.returncode} on {commands!r}")


def _end(process: subprocess.Popen[str]) -> None:
    with suppress(BrokenPipeError), process:  # which closes the pipes, and waits
        process.kill()
