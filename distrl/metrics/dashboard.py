"""How TensorBoard lays a run out."""

import re
from collections.abc import Mapping, Sequence

from distrl.config.schema import Config
from distrl.storage.points import Point, hyperparameters, layout

_GAME_CHARTS, _OVERVIEW_GAMES = 12, 5


def dashboard(config: Config, location: str) -> dict[str, Point]:
    """The points that set up the Custom Scalars and HParams tabs."""
    games = config.env.games[:_GAME_CHARTS]
    scores = {game: [f"(score|eval)/{re.escape(game)}$"] for game in games}
    if config.run.agent == "tabular":
        sections = {
            "Against the optimal policy": {
                "Success rate": ["tabular/.*success_rate"],
                "The start's value": ["tabular/.*value"],
            }
        }
    else:
        sections = {
            "Over all games": {
                "Human-normalised IQM": ["(eval|human_normalised)/IQM"],
                "Human-normalised, by game": ["human_normalised/[a-z]"],
            },
            "Learning": {
                "Loss": ["learner/loss"],
                "Mean Q and TD error": ["learner/(q|td_error)$"],
                "Clamped targets": ["learner/clamped_share"],
            },
            "Speed": {"Per second": ["speed/"], "Share of time waiting": ["waiting/"]},
        }
    return layout({"Scores": scores} | sections) | hyperparameters(config.flat(), location)


def overview(values: Mapping[str, float], games: Sequence[str]) -> dict[str, float]:
    """Copies of the headline tags. TensorBoard opens on the first group in ASCII order."""
    tags = [f"score/{game}" for game in games[:_OVERVIEW_GAMES]]
    if len(games) > 1:
        tags.append("human_normalised/IQM")
    return {f"Overview/{tag.partition('/')[2]}": values[tag] for tag in tags if tag in values}
