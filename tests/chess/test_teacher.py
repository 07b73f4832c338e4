import math
from contextlib import closing

import numpy as np
import pytest

from distrl import InputError
from distrl.config.schema import Env
from distrl.tasks.chess import data, stockfish
from distrl.tasks.chess.envs import AgreementEnv
from distrl.tasks.chess.frames import SPEC
from distrl.tasks.chess.moves import ACTIONS, MOVES
from distrl.tasks.chess.options import Options
from distrl.tasks.chess.position import START, Position
from distrl.tasks.chess.stockfish import Line, Stockfish
from distrl.tasks.chess.teacher import Labelled, label
from distrl.tasks.lookup import make_task


def test_scores_become_the_papers_win_probabilities():
    for score in (-700, 0, 100):
        probability = stockfish.win_probability("cp", score)
        assert probability == pytest.approx(1 / (1 + math.exp(-0.00368208 * score)))
        assert stockfish.centipawns(probability) == score
    assert [stockfish.win_probability("mate", moves) for moves in (3, -2)] == [1, 0]


def test_the_teacher_values_every_move_for_the_side_that_plays_it():
    # Black mates by giving up the queen, which only the deep search sees.
    position = Position.of("4r1k1/4qppp/8/8/8/8/5PPP/3R2K1 b - - 0 1")
    with closing(Stockfish()) as engine:
        lines = label(engine, position, Options()).lines
    assert sorted(line.move for line in lines) == sorted(position.moves)
    assert lines[0] == Line("e7e1", 1, "d1e1")
    values = {line.move: line.value for line in lines}
    assert values["e7d7"] < 0.6 < 0.7 < values["h7h6"] < 1  # the first gives up the queen


def test_a_chunk_always_gives_the_same_varied_rows_with_the_best_move_first():
    (chunk,) = data.data_chunks(Options(), 100, seed=1)
    first, again = (data.make_data(Options(), chunk).trajectories[0].frames[:-1] for _ in range(2))
    assert np.array_equal(first, again)
    rows = SPEC.observation.unpack(first)
    assert len(np.unique(rows["squares"], axis=0)) > 90 and len(rows) == 100
    assert (rows["values"].argmax(axis=1) == 0).all() and 0 < rows["black_to_move"].mean() < 1
    assert 0.4 < (rows["values"][:, 0] > 0.65).mean() < 0.95  # most follow a blunder


def test_an_episodes_score_is_the_share_of_the_teachers_moves():
    asked = Labelled(Position.of(), [Line("e2e4", 0.6, ""), Line("a2a3", 0.5, "")])
    env, steps = AgreementEnv(iter([iter([asked] * 4), iter([asked])])), []
    for move in ("e2e4", "a2a3", "e2e4", "e2e4"):
        env.send(np.array([ACTIONS[move]]))
        steps.append(env.receive())
    assert [(s.rewards[0], s.ends[0]) for s in steps] == [(0, 0), (0, 0), (0, 0), (0.75, 1)]


def test_a_filmed_game_is_lost_by_a_player_of_the_first_legal_move():
    (env,) = make_task(Env(games="chess")).make_envs(0, np.array([0]), 1, filmed=True)
    observation, ends = env.first_observations, [0]
    with closing(env):
        while not ends[0]:
            env.send(SPEC.observation.unpack(observation)["moves"][0, :, 0])
            step = env.receive()
            observation, ends = step.observations, step.ends
    assert step.rewards[0] == 0 and env.picture().shape == (320, 320, 3)


@pytest.mark.parametrize(("program", "cause"), [("nowhere", "not a program"), ("true", "UCI")])
def test_a_wrong_program_is_named(program, cause, monkeypatch):
    monkeypatch.setenv(stockfish.VARIABLE, program)
    with pytest.raises(InputError, match=cause):
        Stockfish()


def test_a_missing_stockfish_is_named_with_its_install_command(monkeypatch, tmp_path):
    monkeypatch.delenv(stockfish.VARIABLE, raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(stockfish, "_DEBIANS_FOLDER", str(tmp_path))
    with pytest.raises(InputError, match="apt install stockfish"):
        data.data_chunks(Options(), 10, 0)


@pytest.mark.parametrize(
    ("kwargs", "cause"),
    [({"stockfish": "sh"}, "no env.kwargs.stockfish"), ({"depth": 0}, "env.kwargs.depth")],
)
def test_no_setting_names_a_program_and_the_others_are_checked(kwargs, cause):
    with pytest.raises(InputError, match=cause):
        make_task(Env(games="chess", kwargs=kwargs))


def test_act_takes_fens_and_a_mask():
    task = make_task(Env(games="chess"))

    def q(observations, _):
        values = np.full((len(observations), len(MOVES)), -np.inf)
        values[:, [ACTIONS["e2e4"], ACTIONS["a2a3"]]] = 0.6, 0.5
        return values

    assert task.act(q, START, 0) == "e2e4" and task.act(q, [], 0) == []
    assert task.act(q, [START] * 2, 0, np.array(MOVES) != "e2e4") == ["a2a3"] * 2
    refused = {"7k/5Q2/6K1/8/8/8/8/8 b - - 0 1": "stalemate", 5: "a FEN", b"e4": "a FEN"}
    for obs, cause in refused.items():
        with pytest.raises(InputError, match=cause):
            task.act(q, obs, 0)
    with pytest.raises(InputError, match="no legal move"):
        task.act(q, START, 0, np.array(MOVES) == "a1h8")
