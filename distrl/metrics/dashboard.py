"""How TensorBoard lays a run out."""

import re
from collections.abc import Mapping, Sequence

from distrl.config.schema import Config
from distrl.storage.points import Point, layout

OVERVIEW = "Overview/"  # starts the tags that only repeat others
_GAME_CHARTS, _OVERVIEW_GAMES = 12, 5


def dashboard(config: Config) -> dict[str, Point]:
    """The point that lays out the Custom Scalars tab."""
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
                "Loss": ["learner/loss$"],
                "Loss, by game": ["learner/game_loss/"],
                "Learning rate": ["learner/lr$"],
                "Mean Q and TD error": ["learner/(q|td_error)$"],
                "Clamped targets": ["learner/clamped_share"],
            },
            "Speed": {"Per second": ["speed/"], "Share of time waiting": ["waiting/"]},
        }
    episodes = {} if config.offline else {"Episodes": {"Length, by game": ["episode_length/"]}}
    return layout({"Scores": scores} | episodes | sections)


def overview(values: Mapping[str, float], games: Sequence[str]) -> dict[str, float]:
    """Copies of the headline tags. TensorBoard opens on the first group in ASCII order."""
    tags = [f"score/{game}" for game in games[:_OVERVIEW_GAMES]]
    if len(games) > 1:
        tags.append("human_normalised/IQM")
    return {OVERVIEW + tag.partition("/")[2]: values[tag] for tag in tags if tag in values}
