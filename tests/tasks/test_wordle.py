import json
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from distrl import InputError
from distrl.config.schema import Env
from distrl.experience import TERMINATED
from distrl.tasks.evaluation import Evaluation
from distrl.tasks.lookup import make_task
from distrl.tasks.wordle.env import WordleEnv
from distrl.tasks.wordle.rules import colour, to_letters
from distrl.tasks.wordle.words import read_words
from tests.wordle import colours_of, consistent_with, frames_of, turns_of

WORDS = read_words(None)
spellings = st.text("abc", min_size=5, max_size=5)


def task_with(**kwargs):
    return make_task(Env(games=("Wordle",), kwargs=kwargs))


def coloured(guess, secrets):
    rows = colour(to_letters([guess])[0], to_letters(secrets))
    return ["".join(" byg"[x] for x in row) for row in rows]


def speller(choose):
    """A Q-function that spells the word which `choose` picks, given the finished turns."""

    def q(observations, _):
        values = np.zeros((len(observations), 26), np.float32)
        for row, frame in zip(values, observations[:, 0], strict=True):
            turns = turns_of(frame)
            begun = turns.pop()[0] if turns and not turns[-1][1] else ""
            row[ord((choose(turns) + "a")[len(begun)]) - 97] = 1
        return values

    return q


def games_of(task, count):
    (chunk,) = task.data_chunks(count, 0)
    made = task.make_data(chunk)
    return [turns_of(frame) for frame in made.trajectories[0].frames[:-1]], made.scores


@pytest.mark.parametrize(
    "case", ["speed abide bbyby", "speed erase ybyyb", "geese those bbbgg", "llama hello yybbb"]
)
def test_repeated_letters_are_counted(case):
    guess, secret, expected = case.split()
    assert coloured(guess, [secret]) == [expected] == [colours_of(guess, secret)]


@given(spellings, st.lists(spellings, min_size=1))
def test_the_colouring_matches_a_plain_one(guess, secrets):
    assert coloured(guess, secrets) == [colours_of(guess, secret) for secret in secrets]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("SLOTH\r\n\r\n Crane \r\ncrane\r\nabbey", "utf-8-sig"),
        ('Word\r"crane",\rsloth;abbey\t\r', "utf-8"),
        ("# café's list\nabbey crane # both\nsloth\n", "latin-1"),
        (json.dumps(["crane", "sloth", "abbey"]), "utf-8"),
    ],
)
def test_a_word_list_reads_the_same_however_it_was_saved(text, encoding, tmp_path):
    (path := tmp_path / "my words.txt").write_bytes(text.encode(encoding))
    task = task_with(words=str(path))
    path.unlink()  # as on another node
    task = pickle.loads(pickle.dumps(task))
    assert task.spec.vocabulary == ("abbey", "crane", "sloth")
    assert {guess for game in games_of(task, 20)[0] for guess, _ in game} == {*task.spec.vocabulary}


@pytest.mark.parametrize(
    ("text", "kwargs", "message"),
    [
        ("crane\nsloths\n", {}, "line 2: 'sloths' is not five letters"),
        ("crane\ncafés\n", {}, "line 2: 'cafés'"),
        ("c\0r\0a\0n\0e\0", {}, "line 1: .* is UTF-8 text"),
        ("Words\ncrane\nsloth", {}, "line 1: 'Words' could be a heading or a word"),
        ("crane\nCRANE", {}, "needs 2 to 15,000 words, and .* has 1"),
        pytest.param("crane\n" * 10**6, {}, "the limit for a word list", id="huge"),
        ("", {"words": "missing.txt"}, "cannot read env.kwargs.words=missing.txt"),
        ("", {"word": "x"}, "did you mean 'words'"),
        ("", {"players": "mixture,best"}, "best is not in mixture, greedy"),
        ("", {"consistent_share": 2}, "consistent_share=.* less than or equal to 1"),
    ],
)
def test_bad_options_are_named(text, kwargs, message, tmp_path):
    (path := tmp_path / "words.txt").write_text(text)
    with pytest.raises(InputError, match=message):
        task_with(**{"words": str(path)} | kwargs)


@pytest.mark.parametrize(
    ("kwargs", "mean"),
    [({}, -3.6), ({"consistent_share": 1}, -2.5), ({"players": "Greedy"}, -2.0)],
)
def test_the_players_games_follow_the_rules_and_have_the_known_returns(kwargs, mean):
    games, scores = games_of(task_with(**kwargs), 1500)
    assert len(WORDS) == 600 and np.mean(scores) == pytest.approx(mean, abs=0.1)
    for turns, score in zip(games[:40], scores, strict=False):
        misses = [guess for guess, colours in turns if colours != "ggggg"]
        assert score == -len(misses) and len(turns) == min(6, len(misses) + 1)
        assert consistent_with(turns, WORDS) and set(misses) <= set(WORDS)


def test_the_poor_players_waste_their_guesses():
    for turns in games_of(task_with(players="wrong"), 10)[0]:
        assert not any(consistent_with(turns[:t], [turns[t][0]]) for t in range(1, len(turns)))
    assert all(
        set(turns) == set(turns[:2]) for turns in games_of(task_with(players="repeat"), 10)[0]
    )


def test_the_env_colours_any_five_letters_and_ends_at_a_win_or_after_six_guesses():
    env, steps = WordleEnv(to_letters(["abide"]), 0), []
    for letter in "speed" + "abide" + "xxxxx" * 6:
        env.send(np.array([ord(letter) - 97]))
        steps.append(env.receive())
    assert [step.rewards[0] for step in steps] == [0, 0, 0, 0, -1] + [0] * 5 + [0, 0, 0, 0, -1] * 6
    assert {i: s.ends[0] for i, s in enumerate(steps) if s.ends[0]} == {
        9: TERMINATED,
        39: TERMINATED,
    }
    assert turns_of(steps[6].observations[0, 0]) == [("speed", "bbyby"), ("ab", "")]
    assert turns_of(steps[9].frames[0])[1] == ("abide", "ggggg") and not steps[9].observations.any()


def test_a_game_reads_the_same_however_it_was_typed():
    texts = ["crane bygbb\nsloth bbbgy", "\ufeff CRANE,BYGBB\r\n\r\nSloth:\tbbbGY\r\n"]
    texts.append("crane ⬛🟨🟩⬛⬛\nsloth ⬜\ufe0f⬜⬜🟩🟨")
    found, is_single = task_with().to_observations(texts, 0)
    assert not is_single and (found == frames_of([[("crane", "bygbb"), ("sloth", "bbbgy")]])).all()


@pytest.mark.parametrize(
    ("obs", "message"),
    [
        ("crane bygb", "'crane bygb' is not a Wordle turn"),
        ("crane", "not a Wordle turn"),
        ("cr\ncrane bbbbb", "'cr' is not"),
        ("crane ggggg", "ended at turn 1"),
        ("crane bbbbb\n" * 7, "ended at turn 6"),
        (None, "as text"),
        (np.zeros(60), "as text"),
        (np.array(3), "as text"),
    ],
)
def test_a_bad_game_is_refused(obs, message):
    with pytest.raises(InputError, match=message):
        task_with().act(None, obs, 0)


def test_acting_spells_what_the_q_values_say_whatever_the_clues():
    task, q = task_with(), speller(lambda turns: "zqxjk" if turns else "crane")
    assert task.act(q, "", 0) == "crane" and task.act(q, [], 0) == []
    assert task.act(q, ["zzzzz bbbbb", "ab", ""], 0) == ["zqxjk", "abane", "crane"]
    assert task.act(q, "", 0, mask=np.arange(26) != 2) == "arane"


def test_one_guess_success_and_the_mean_return_on_a_list_that_can_be_worked_by_hand(tmp_path):
    # A miss rules out only itself, so the guess after the greedy player's first has an even chance.
    (path := tmp_path / "words").write_text("baked\ncaked\nfaked")
    task = task_with(words=str(path), players="greedy")
    sound = speller(lambda turns: consistent_with(turns, task.spec.vocabulary)[0])
    found = task.further_metrics(sound, 400, 0)
    # Half of the games that outlast one turn have a third, and half of those are cut before it.
    assert (
        found["one_guess_success"] == found["one_guess_ceiling"] == pytest.approx(0.625, abs=0.03)
    )
    assert task.further_metrics(speller(lambda _: "baked"), 20, 0)["one_guess_success"] == 0
    scores = Evaluation(task, sound, 150, 0).finish()["wordle"]
    assert set(scores) == {0, -1, -2} and np.mean(scores) == pytest.approx(-1, abs=0.15)
