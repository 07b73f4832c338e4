"""A dataset's manifest, dataset.json, and the index files that list its older shards."""

from typing import Annotated, Self

from pydantic import BaseModel, Field, ValidationError, model_validator

from distrl.config.schema import Env
from distrl.errors import InputError
from distrl.storage.sealed import sealed, unsealed
from distrl.storage.tensors import DamagedError
from distrl.tasks.spec import TaskSpec

FORMAT = 3
NAME = "dataset.json"
UNFINISHED = ".importing"  # present from before an import's first file until after its last
MAX_BYTES = 1 << 28  # of the manifest, of all index files together, and of each shard file

Count = Annotated[int, Field(ge=0, le=10**15)]


class Shard(BaseModel):
    """The name, checksum and size of one file of segments."""

    name: Annotated[str, Field(pattern=r"^[\w-]+\.safetensors$")]
    sha256: str
    segments: list[Count]  # by game


class Link(BaseModel):
    """The name and checksum of an index file."""

    name: Annotated[str, Field(pattern=r"^index-[\w-]+\.json$")]
    sha256: str


class Index(BaseModel):
    """A list of consecutive shards, with a link to the index file of those before them."""

    shards: list[Shard]
    earlier: Link | None = None


class Tally(BaseModel):
    """The totals of one game in a dataset."""

    transitions: Count = 0
    episodes: Count = 0  # that ended
    score_sum: float = 0
    best_score: float | None = None

    def add_episode(self, score: float) -> None:
        """Counts an episode that ended with this score."""
        self.episodes += 1
        self.score_sum += score
        self.best_score = score if self.best_score is None else max(score, self.best_score)

    @property
    def mean_score(self) -> float | None:
        """The mean score of the episodes that ended, or None if none did."""
        return self.score_sum / self.episodes if self.episodes else None


class Manifest(BaseModel):
    """A description of a dataset: its games, how it was made, and its shard files."""

    tasks: TaskSpec
    env: Env
    lookahead: Annotated[int, Field(ge=1, le=65)]
    tallies: list[Tally]  # by game
    shards: list[Shard]
    earlier: Link | None = None  # the index file of the shards before these

    @model_validator(mode="after")
    def _agrees(self) -> Self:
        by_game = (self.tasks.actions, self.tallies, *(shard.segments for shard in self.shards))
        if any(len(each) != len(self.tasks.games) for each in by_game):
            raise ValueError("its lists do not have one entry for each game")
        return self

    def to_bytes(self) -> bytes:
        """Returns the contents of dataset.json."""
        return sealed({"format": FORMAT} | self.model_dump(mode="json"))

    @classmethod
    def from_bytes(cls, data: bytes, origin: str) -> Self:
        """Parses dataset.json, and raises an `InputError` that names `origin` if it is unsound."""
        try:
            fields = unsealed(data, "it")
        except DamagedError as error:
            raise InputError(f"{origin} is damaged: {error}") from None
        if (found := fields.pop("format", None)) not in range(1, FORMAT + 1):
            raise InputError(
                f"{origin} has format {found}, and this distrl reads up to {FORMAT}; upgrade distrl"
            )
        try:
            return cls.model_validate(fields)
        except ValidationError as error:
            raise not_valid(origin, error) from None


def not_valid(origin: str, error: ValidationError) -> InputError:
    """Returns the error to raise for a file whose JSON has the wrong fields."""
    first = error.errors()[0]
    where = ".".join(map(str, first["loc"]))
    return InputError(f"{origin} is not valid: {where} {first['msg']}")
