"""Makes the loggers that `run.loggers` names."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from distrl import plugins
from distrl.config.loading import flatten
from distrl.config.schema import Config
from distrl.errors import InputError
from distrl.metrics.background import BackgroundLogger
from distrl.metrics.loggers import Logger, RunInfo, ScalarRecord, TensorBoardLogger
from distrl.metrics.mlflow_logger import MlflowLogger
from distrl.metrics.wandb_logger import WandbLogger
from distrl.storage.directory import RunDirectory
from distrl.storage.events import Events

CLOSING_SECONDS = 30  # for all loggers together, once the run has saved
_STOPPING_SECONDS = 5  # the same after a signal, when a scheduler may be about to kill the process
_TENSORBOARD = "tensorboard"
_BUILT_IN = {_TENSORBOARD: TensorBoardLogger, "wandb": WandbLogger, "mlflow": MlflowLogger}


def outside_loggers(names: Sequence[str]) -> dict[str, Logger]:
    """Makes each named logger but TensorBoard's, and starts none. Raises `InputError` if one is
    unknown, is not installed, or cannot be made.
    """
    loggers = {}
    for name in (name for name in dict.fromkeys(names) if name != _TENSORBOARD):
        loggers[name] = plugins.call("run.loggers", name, _BUILT_IN)
        if not isinstance(loggers[name], Logger):
            raise InputError(f"run.loggers={name} must be a subclass of distrl.Logger")
    return loggers


@contextmanager
def open_loggers(
    config: Config, directory: RunDirectory, events: Events, step: int, say: Callable[[str], object]
) -> Iterator[list[Logger]]:
    """Starts the loggers of a launch that begins at `step`, and closes them with its status.

    The event files get the numbers whichever loggers are named, since reports are made from them.
    """
    names = config.run.loggers
    own = TensorBoardLogger(events, config) if _TENSORBOARD in names else ScalarRecord(events)
    others = [BackgroundLogger(*each, directory.log) for each in outside_loggers(names).items()]
    for logger in (own, *others):
        settings = {key: value for key, value in flatten(config.flat()).items() if value != {}}
        logger.start(RunInfo(events.run_id, directory.store.location, settings, step))
    status = "failed"
    try:
        yield [own, *others]
        status = directory.summary["status"]
    finally:
        for other in others:
            other.close(status)
        deadline = time.monotonic() + (
            _STOPPING_SECONDS if status == "stopped" else CLOSING_SECONDS
        )
        for other in others:
            if remark := other.wait(deadline - time.monotonic()):
                # A failed run has closed its log file.
                (say if status == "failed" else directory.log)(remark)
