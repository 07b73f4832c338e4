"""Logs to Weights & Biases."""

import html
import io
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from distrl.errors import InputError
from distrl.metrics.loggers import Logger, RunInfo

_STEP = "global_step"  # W&B's own step may only rise, and an evaluation is logged at an earlier one
_UPLOAD_SECONDS = 25  # at the end; without a limit, W&B would wait for ever for a lost network


class WandbLogger(Logger):
    """A `Logger` for Weights & Biases, which W&B's own environment variables configure."""

    def __init__(self) -> None:
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        try:
            import wandb
        except ImportError as error:
            raise InputError(f"run.loggers=wandb: {error}; install it: pip install wandb") from None
        self._wandb, self._settings = wandb, wandb.Settings()
        self._settings.update_from_system_settings()
        self._settings.update_from_env_vars(dict(os.environ))
        is_online = self._settings.mode not in ("offline", "dryrun", "disabled")
        # Otherwise W&B would ask for a key from its thread, in the middle of the progress display.
        if is_online and not (wandb.run or wandb.login(prompt=False, verify=False)):
            raise InputError(
                "run.loggers=wandb needs a key: run `wandb login`, set WANDB_API_KEY, "
                "or set WANDB_MODE=offline"
            )

    def start(self, run: RunInfo) -> None:
        """Opens the W&B run that has this run's id, which earlier launches may have begun."""
        self._run = self._wandb.init(
            project=self._settings.project or "distrl",
            name=self._settings.run_name or run.name,
            id=run.id,
            resume="allow",
            reinit="create_new",  # the caller's script may have a W&B run of its own
            config=run.settings,
            allow_val_change=True,
            settings=self._wandb.Settings(console="off", finish_timeout=_UPLOAD_SECONDS),
        )
        self._run.define_metric("*", step_metric=_STEP)

    def scalars(self, step: int, values: Mapping[str, float]) -> None:
        """Logs the numbers as one row."""
        self._log(step, values)

    def histogram(self, step: int, tag: str, values: np.ndarray) -> None:
        """Logs a W&B histogram."""
        self._log(step, {tag: self._wandb.Histogram(values.astype(float).tolist())})

    def clip(self, step: int, tag: str, gif: bytes) -> None:
        """Logs a W&B video."""
        self._log(step, {tag: self._wandb.Video(io.BytesIO(gif), format="gif")})

    def text(self, step: int, tag: str, text: str) -> None:
        """Logs the text as escaped HTML, since W&B has no panel for plain text."""
        self._log(step, {tag: self._wandb.Html(f"<pre>{html.escape(text)}</pre>")})

    def close(self, status: str) -> None:
        """Uploads what is left, and marks the run as finished or failed."""
        self._run.summary["status"] = status
        self._run.finish(exit_code=1 if status == "failed" else 0)

    def _log(self, step: int, values: Mapping[str, Any]) -> None:
        self._run.log({**values, _STEP: step})
