from distrl.config.schema import Env
from distrl.metrics.progress import Progress, Status, brief_scores, last_words
from distrl.tasks.atari.catalog import reference_scores
from distrl.tasks.lookup import make_task


def test_57_games_take_one_short_line(capsys):
    task = make_task(Env(games="atari57"))
    humans = {game: reference_scores(game)[1] for game in task.spec.games[:50]}
    scores = brief_scores(task.spec.games, humans, task.metrics)
    Progress().show(Status(123_456_789, "steps", 0.2, 30_000, 9000, "bottleneck: learner", scores))
    (line,) = capsys.readouterr().out.splitlines()
    assert len(line) <= 120 and line.endswith("| IQM 1.000 over 50 of 57 games")
    summary = {"status": "finished", "env_steps": 1, "updates": 1, "steps_per_second": 1}
    assert len(last_words(summary | {"scores": humans}, "run", task.metrics)) <= 120


def test_a_few_games_are_listed():
    assert brief_scores(["pong", "boxing"], {"pong": -21}, None) == "pong -21.00, boxing -"
