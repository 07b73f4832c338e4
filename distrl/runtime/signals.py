"""Turns Ctrl-C and SIGTERM into a request that the loop honours at its next turn."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

# SIGHUP is a closed terminal, unless nohup has set it aside.
_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_PATIENCE_SECONDS = 15


class StopRequest:
    """Remembers the first signal that asked the run to stop."""

    def __init__(self) -> None:
        self.signal: signal.Signals | None = None
        self._since = 0.0

    @contextmanager
    def listening(self) -> Iterator[None]:
        """Catches the signals. It may be entered again after `ray.init`, which takes SIGTERM."""
        if threading.current_thread() is not threading.main_thread():
            yield
            return
        ignored = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
        before = {s: signal.signal(s, self._heard) for s in _SIGNALS[: 2 if ignored else 3]}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler or signal.SIG_DFL)

    def pass_on(self) -> None:
        """Does what the signal would have done, so that Ctrl-C also ends the caller's script."""
        if self.signal is not None:
            signal.raise_signal(self.signal)

    def _heard(self, number: int, _: object) -> None:
        if self.signal is None:
            self.signal, self._since = signal.Signals(number), time.monotonic()
        elif time.monotonic() - self._since > _PATIENCE_SECONDS:
            raise KeyboardInterrupt  # saving is stuck, as on a store that does not answer
