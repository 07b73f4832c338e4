"""What TensorBoard is told when a run starts: how to lay it out, and its settings."""

import re

from distrl.config.schema import Config
from distrl.storage.points import Point, hyperparameters, layout

_GAME_CHARTS = 12


def dashboard(config: Config) -> dict[str, Point]:
    games = config.env.games[:_GAME_CHARTS]
    scores = {game: [f"(score|eval)/{re.escape(game)}$"] for game in games}
    if config.run.agent == "tabular":
        metrics = ["tabular/success_rate"]
        sections = {
            "Against the optimal policy": {
                "Success rate": ["tabular/.*success_rate"],
                "The start's value": ["tabular/.*value"],
            }
        }
    else:
        metrics = ["eval/IQM", "human_normalised/IQM", "speed/steps_per_second"]
        sections = {
            "Over all games": {
                "Human-normalised IQM": [".*/IQM"],
                "Human-normalised, by game": ["human_normalised/[a-z]"],
            },
            "Learning": {
                "Loss": ["learner/loss"],
                "Mean Q and TD error": ["learner/(q|td_error)$"],
                "Clamped targets": ["learner/clamped_share"],
            },
            "Speed": {"Per second": ["speed/"], "Share of time waiting": ["waiting/"]},
        }
    columns = [*metrics, *(f"score/{game}" for game in games)]
    return layout({"Scores": scores} | sections) | hyperparameters(config.flat(), columns)
