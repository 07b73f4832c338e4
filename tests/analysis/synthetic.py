"""Runs with made-up curves, for reports that real runs would take days to fill."""

import numpy as np

from distrl.analysis.runs import Curve, Run
from distrl.config.loading import load_config


def made_up_run(score, games, *settings, steps=1000, points=40, evaluations=4, seed=0):
    """A finished run. `score(game, steps)` gives its curves, and evaluations are one higher."""
    config = load_config("pong", [f"env.games={','.join(games)}", f"run.seed={seed}", *settings])

    def curves(count, bonus, is_evaluation):
        at = np.linspace(0, steps, count + 1)[1:]
        return {g: Curve(at, at / 100, score(g, at) + bonus, is_evaluation) for g in games if count}

    training = curves(points, 0, config.offline)
    summary = {"status": "finished", "seconds": steps / 100}
    summary |= {"env_steps": 0 if config.offline else steps, "updates": steps}
    summary["scores"] = {game: float(curve.scores[-1]) for game, curve in training.items()}
    location = "runs/" + "-".join([*settings, *games, str(seed)])
    return Run(location, config, summary, training, curves(evaluations, 1, True))
