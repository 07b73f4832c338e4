"""Holds the replay ratio by counting. It never waits; the training loop does."""


class Limiter:
    """The account of samples that the learner owes.

    Each step after the warm-up earns the learner `ratio` samples. The learner never spends more
    than it has earned, and actors wait while it owes more than a window. A window of at least
    `least_window` leaves one side free at all times.
    """

    def __init__(self, ratio: float, warmup: int) -> None:
        self.ratio = ratio
        self.warmup_left = warmup
        self.owed = 0.0

    def stepped(self, steps: int) -> None:
        """Counts steps that have reached the replay."""
        self.owed += self._earnings(steps)
        self.warmup_left = max(0, self.warmup_left - steps)

    def sampled(self, samples: int) -> None:
        """Counts samples that the learner has trained on."""
        self.owed -= samples

    def may_step(self, steps: int, window: float) -> bool:
        """Whether this many more steps, with those under way, would keep the debt within the
        window.
        """
        return self.owed + self._earnings(steps) <= window

    def batches_allowed(self, batch_size: int) -> int:
        """How many whole batches the learner owes."""
        return max(0, int(self.owed // batch_size))

    def _earnings(self, steps: int) -> float:
        return self.ratio * max(0, steps - self.warmup_left)


def least_window(ratio: float, rollout_steps: int, batch_size: int) -> float:
    """The smallest window with which actors and learner are never both refused."""
    return ratio * rollout_steps + batch_size
