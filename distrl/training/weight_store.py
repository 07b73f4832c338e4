"""The learner's newest weights, as the driver holds them for those who play."""

from typing import Any

from distrl.experience import Arrays, Weights
from distrl.training.job import Context


class WeightStore:
    def __init__(self, context: Context) -> None:
        self._ledger, self._pool = context.ledger, context.supervisor.pool
        self.arrays: Arrays = {}
        self.version = 0  # the run's updates when they were taken
        self.steps = 0  # and its steps
        self.shared: Any = None  # stands for their `Weights` in calls

    def set(self, arrays: Arrays) -> None:
        self.arrays = arrays
        self.version, self.steps = self._ledger.total.updates, self._ledger.steps
        self.shared = self._pool.share(Weights(self.version, arrays))

    @property
    def missing(self) -> bool:
        """As after a resume, when there are trained weights but none have come yet."""
        return self._ledger.total.updates > 0 and not self.version
