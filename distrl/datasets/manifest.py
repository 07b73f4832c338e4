"""dataset.json: what a dataset's shard files hold."""

from typing import Annotated, Self

from pydantic import BaseModel, Field, ValidationError, model_validator

from distrl.config.schema import Env
from distrl.errors import InputError
from distrl.experience import TaskSpec
from distrl.storage.sealed import sealed, unsealed
from distrl.storage.tensors import DamagedError

FORMAT = 1
NAME = "dataset.json"
MAX_BYTES = 1 << 28  # of the manifest, and of each shard file

Count = Annotated[int, Field(ge=0, le=10**15)]


class Shard(BaseModel):
    name: Annotated[str, Field(pattern=r"^[\w-]+\.safetensors$")]
    sha256: str
    segments: list[Count]  # by game


class Tally(BaseModel):
    """Of one game."""

    transitions: Count = 0
    episodes: Count = 0  # that ended
    score_sum: float = 0
    best_score: float | None = None

    def add_episode(self, score: float) -> None:
        self.episodes += 1
        self.score_sum += score
        self.best_score = score if self.best_score is None else max(score, self.best_score)

    @property
    def mean_score(self) -> float | None:
        return self.score_sum / self.episodes if self.episodes else None


class Manifest(BaseModel):
    tasks: TaskSpec
    env: Env
    lookahead: Annotated[int, Field(ge=1, le=65)]
    tallies: list[Tally]  # by game
    shards: list[Shard]

    @model_validator(mode="after")
    def _agrees(self) -> Self:
        by_game = (self.tasks.actions, self.tallies, *(shard.segments for shard in self.shards))
        if any(len(each) != len(self.tasks.games) for each in by_game):
            raise ValueError("its lists do not have one entry for each game")
        return self

    def to_bytes(self) -> bytes:
        return sealed({"format": FORMAT} | self.model_dump(mode="json"))

    @classmethod
    def from_bytes(cls, data: bytes, origin: str) -> Self:
        try:
            fields = unsealed(data, "it")
        except DamagedError as error:
            raise InputError(f"{origin} is damaged: {error}") from None
        if (found := fields.pop("format", None)) != FORMAT:
            raise InputError(f"{origin} has format {found}, not {FORMAT}; upgrade distrl")
        try:
            return cls.model_validate(fields)
        except ValidationError as error:
            first = error.errors()[0]
            where = ".".join(map(str, first["loc"]))
            raise InputError(f"{origin} is not valid: {where} {first['msg']}") from None
