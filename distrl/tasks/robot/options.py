"""The robot's settings, which stand in `env.kwargs`."""

from typing import Annotated, Self

from pydantic import Field

from distrl.config.schema import Arguments, Env, Positive
from distrl.errors import InputError
from distrl.plugins import is_path
from distrl.tasks.options import TaskOptions
from distrl.tasks.spaces import GameSpaces
from distrl.tasks.spec import MAX_ACTIONS

PICK_AND_PLACE = "FetchPickAndPlace-v4"


class Options(TaskOptions):
    """Which env the robot is, how finely it acts, what it sees, and how noisy its data is."""

    env: str | None = PICK_AND_PLACE
    """The Gymnasium id of an env with Box actions, or none for data that has no env."""
    spaces: GameSpaces | None = None
    """The observations and actions of data that has no env. Its import sets them."""
    arguments: Arguments = Field(default_factory=dict)
    """Arguments for gymnasium.make."""
    bins: Annotated[int, Field(ge=2, le=MAX_ACTIONS)] = 11
    """The evenly spaced values that each action dimension can take, both bounds among them."""
    action_limit: Positive | None = None
    """Stands in for any infinite bound of the actions."""
    camera: bool = False
    """Whether the block is seen only in a camera's picture."""
    image_size: Annotated[int, Field(ge=16, le=512)] = 64
    """The side of the camera's picture, in pixels."""
    aim_noise: Annotated[float, Field(ge=0, le=1)] = 0.06
    """The standard deviation of the scripted controller's error in aim, in metres."""
    action_noise: Annotated[float, Field(ge=0, le=100)] = 0.2
    """The standard deviation of the noise that is added to each of its actions."""

    @property
    def is_pick_and_place(self) -> bool:
        """Whether the env is the one that has a scripted controller and a camera."""
        return self.env == PICK_AND_PLACE

    def required_env(self) -> str:
        """The env's id. Raises `InputError` if there is none."""
        if self.env is None:
            raise InputError(
                "this robot's data has no env, so distrl cannot play it; "
                "train with eval.episodes=0, and use policy.act in your own env"
            )
        return self.env

    @classmethod
    def of(cls, config: Env) -> Self:
        """Checks `env.kwargs`."""
        options = super().of(config)
        if (options.env is None) == (options.spaces is None):
            raise InputError("the robot needs env.kwargs.env or env.kwargs.spaces, and not both")
        # These settings may come from a stranger's dataset or checkpoint.
        if options.env and is_path(options.env):
            raise InputError(f"the robot's env must be a Gymnasium id, and not {options.env}")
        if options.camera and not options.is_pick_and_place:
            raise InputError(f"env.kwargs.camera is for {PICK_AND_PLACE}, and not {options.env}")
        return options
