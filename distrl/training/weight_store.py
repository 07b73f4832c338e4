"""The learner's newest weights, held by reference for the roles that play."""

from dataclasses import dataclass

from distrl.experience import Weights
from distrl.runtime.role import Shared


@dataclass
class WeightStore:
    """The weights that the learner published last in this launch."""

    latest: Shared[Weights] | None = None
    steps: int = 0  # the run's, when they were taken

    @property
    def version(self) -> int:
        """The run's updates when they were taken, or 0 if there are none."""
        return self.latest.value.version if self.latest else 0

    def newer_than(self, version: int) -> Weights | None:
        """A reference to the weights, for a call, unless the role has them already."""
        return self.latest.reference if self.latest and self.version > version else None
