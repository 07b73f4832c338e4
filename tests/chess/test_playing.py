import json
import os
import pickle
import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

import distrl
from distrl.analysis.video import record
from distrl.cli import app
from distrl.config.schema import Env
from distrl.export.exporting import export
from distrl.tasks.chess import stockfish
from distrl.tasks.chess.moves import ACTIONS, MOVES
from distrl.tasks.chess.position import Position
from distrl.tasks.chess.uci import UciEngine
from distrl.tasks.lookup import make_task
from tests.support import ROOT

pytestmark = pytest.mark.xdist_group("chess")  # which trains its run once

FREE_QUEEN = "r1b1kbnr/pppp1ppp/2n5/4p1q1/4P3/2N2N2/PPPP1PPP/R1BQKB1R w KQkq - 0 4"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    settings = ["run.driver=local", "learner.device=cpu", "run.steps=60", "data.size=500"]
    settings += ["env.kwargs.best_depth=0", "network.width=1", "network.depth=1"]
    settings += ["learner.batch_size=32", "learner.threads=1", "eval.episodes=1"]
    summary = distrl.train("chess", settings, run_dir := tmp_path_factory.mktemp("chess"))
    assert summary["updates"] == 60 and 0 < summary["evaluation"]["scores"]["chess"] < 1
    return run_dir


def test_a_short_run_takes_a_free_queen_and_needs_no_engine_to_play(run, monkeypatch):
    monkeypatch.setenv(stockfish.VARIABLE, "nowhere")
    assert distrl.load(run).act(FREE_QUEEN) == "f3g5"


def test_eval_scores_puzzles(run, tmp_path):
    before = "r1bqkbnr/pppp1ppp/2n5/4p3/4P3/2N2N2/PPPP1PPP/R1BQKB1R b KQkq - 0 3"
    (file := tmp_path / "puzzles.csv").write_text(
        f"FEN,Moves\n{before},d8g5 f3g5\n{before},d8g5 a2a3"
    )
    result = CliRunner().invoke(app, ["eval", str(run), "--puzzles", str(file), "--json"])
    assert json.loads(result.stdout)["puzzles"] == {"solved": 0.5, "count": 2}


def test_export_is_refused_in_plain_words(run, tmp_path):
    with pytest.raises(distrl.InputError, match="a chess policy cannot be exported"):
        export(distrl.load(run), None, "torch", tmp_path / "chess.pt2")


def test_watch_films_a_game(run, tmp_path):
    record(distrl.load(run), None, tmp_path / "game.gif", seconds=2, seed=0)
    with Image.open(tmp_path / "game.gif") as gif:
        assert gif.n_frames > 1


def test_held_out_games_travel_with_the_task_and_are_those_that_it_is_scored_on(tmp_path):
    start = Position.of("4k3/pppppppp/8/8/8/8/PPPPPPPP/4K3 w - - 0 30")
    games = [f"{a} {b}" for a in start.moves for b in start.after(a).moves[:6]]
    file = tmp_path / "games.pgn"
    file.write_text("".join(f'[FEN "{start.fen}"]\n{game} *\n' for game in games))
    task = make_task(config := Env(games="chess", kwargs={"pgn": str(file)}))
    sent, seen = pickle.dumps(task), []
    file.unlink()

    def q(observations, _):
        seen.append(task.spec.observation.unpack(observations)["counters"][..., 1])
        return np.full((len(observations), len(MOVES)), 2.0)

    assert 1.4 < pickle.loads(sent).further_metrics(q, 1, 0)["value_error"] < 1.6
    assert (np.concatenate(seen) == 30).all()
    with pytest.warns(UserWarning, match="no PGN file.* measured on engine games"):
        pickle.dumps(make_task(config))


def test_polyglot_plays_a_game_through_distrl_uci(run, tmp_path):
    # PolyGlot is a UCI client, which checks each move and passes it on in XBoard's protocol.
    polyglot = shutil.which("polyglot", path=f"{os.environ['PATH']}:/usr/games")
    assert polyglot, "apt install polyglot"
    command = [polyglot, "-noini", "-ec", f"{sys.executable} -m distrl uci {run}"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, cwd=ROOT, text=True, **pipes) as client:

        def ask(text, start):
            print(text, file=client.stdin, flush=True)
            return next(line for line in client.stdout if line.startswith(start)).split()

        ask("xboard\nprotover 2", "feature done=1")
        assert ask(f"new\nforce\nsetboard {FREE_QUEEN}\nst 5\ngo", "move")[1] == "f3g5"
        position, policy = Position.of(FREE_QUEEN).after("f3g5"), distrl.load(run)
        for _ in range(3):
            position = position.after(ours := position.moves[0])
            move = ask(f"usermove {ours}", "move")[1]
            assert move == policy.act(position.fen)
            position = position.after(move)
        client.communicate("quit\n")


def answers(*commands):
    values = np.zeros(len(MOVES))
    values[[ACTIONS[move] for move in ("f6g8", "e2e4", "d2d4", "e7e5")]] = 0.9, 0.8, 0.7, 0.6
    UciEngine(lambda fen: values, (said := []).append).serve(commands)
    return [line for line in said if not line.startswith("info depth")]


def test_an_endless_search_answers_only_when_it_is_stopped():
    assert answers("go infinite", "isready", "stop", "stop") == ["readyok", "bestmove e2e4"]
    assert answers("go ponder", "quit", "ponderhit") == []
    assert answers("hello go searchmoves a2a3 d2d4 wtime 5\r\n") == ["bestmove d2d4"]


def test_a_third_repetition_counts_as_a_draw():
    there_and_back = "position startpos moves g1f3 g8f6 f3g1"
    assert answers(there_and_back, "go") == ["bestmove f6g8"]
    assert answers(f"{there_and_back} f6g8 g1f3 g8f6 f3g1", "go") == ["bestmove e7e5"]


def test_a_bad_or_finished_position_gets_the_null_move_and_the_engine_goes_on():
    mated = "position startpos moves f2f3 e7e5 g2g4 d8h4"
    fault, *moves = answers("position startpos moves e2e5", "go", mated, "go", "ucinewgame", "go")
    assert fault.startswith("info string") and "not a legal move" in fault
    assert moves == ["bestmove 0000", "bestmove 0000", "bestmove e2e4"]
