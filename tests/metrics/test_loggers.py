import numpy as np
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator

import distrl
from distrl.config.schema import Env, Run
from distrl.experience import EvalResult
from distrl.metrics.counters import Counters
from distrl.metrics.monitor import Monitor
from distrl.tasks.lookup import make_task


class Listener:
    """A logger that keeps everything by tag."""

    def __init__(self):
        self.points = {}

    def scalars(self, step, values):
        self.points |= {tag: (step, value) for tag, value in values.items()}

    def histogram(self, step, tag, values):
        self.points[tag] = step, values

    clip = text = histogram


def test_every_logger_gets_every_kind_of_point():
    counters, loggers = Counters(Run(steps=100), None, lambda: 2), [Listener(), Listener()]
    monitor = Monitor(counters, make_task(Env(games="pong")), loggers, print)
    monitor.record_score("pong", 14.6)
    monitor.record_text("config", "text")
    for loss in (1, 3):
        monitor.record({"learner/loss": loss})
    counters.add(env_steps=50)
    monitor.log({}, {})
    monitor.log_evaluation(
        40, {"pong": -20.7}, EvalResult({}, {"pong": np.ones(1)}, {"pong": b"G"}, 0, {})
    )
    expected = {"learner/loss": (50, 2), "human_normalised/IQM": (50, 1), "config": (50, "text")}
    expected |= {"speed/steps_per_second": (50, 25), "eval/IQM": (40, 0), "play/pong": (40, b"G")}
    expected |= {"values/pong": (40, [1])}
    for logger in loggers:
        assert {tag: logger.points[tag] for tag in expected} == expected


def test_a_tensorboard_left_open_across_a_resume_shows_no_step_twice(tmp_path):
    def train(steps):
        distrl.train("frozenlake", ["run.driver=local", f"run.steps={steps}"], tmp_path)
        return [event.step for event in board.Reload().Tensors("learner/updates")]

    board = EventAccumulator(str(tmp_path), {"tensors": 0})
    train(2000)
    assert train(8000)[-1] == 8000
    (max(tmp_path.glob("checkpoints/*")) / "manifest.json").unlink()  # as if killed before it
    steps = train(6000)
    assert steps[-1] == 6000 and (np.diff(steps) > 0).all() and 2000 in steps
    assert distrl.scalars(tmp_path)["learner/updates"].dropna().index.tolist() == steps
