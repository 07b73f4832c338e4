"""Logs to MLflow."""

import fcntl
import os
import re
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from distrl.config.schema import as_text
from distrl.errors import InputError
from distrl.metrics.loggers import Logger, RunInfo

_ID_TAG = "distrl_run_id"
_STATUSES = {"finished": "FINISHED", "stopped": "KILLED", "failed": "FAILED"}
_INSTALL = "pip install mlflow-skinny sqlalchemy alembic"


class MlflowLogger(Logger):
    """A `Logger` for MLflow, which MLflow's own environment variables configure.

    MLflow has no histograms, so those are left out.
    """

    def __init__(self) -> None:
        os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
        try:
            import mlflow

            if mlflow.get_tracking_uri().startswith("sqlite"):  # which is MLflow's default
                import alembic  # noqa: F401
        except ImportError as error:
            raise InputError(f"run.loggers=mlflow: {error}; install it: {_INSTALL}") from None
        self._mlflow = mlflow

    def start(self, run: RunInfo) -> None:
        """Opens the MLflow run that is tagged with this run's id, or makes one."""
        with _alone_in_database(self._mlflow.get_tracking_uri()):
            self._client = client = self._mlflow.MlflowClient()
            experiment = self._experiment_id()
        found = client.search_runs([experiment], f"tags.{_ID_TAG} = '{run.id}'")
        tags = {_ID_TAG: run.id, "distrl_run_dir": run.location}
        own = found[0] if found else client.create_run(experiment, tags=tags, run_name=run.name)
        self._id, saved = own.info.run_id, own.data.params
        client.update_run(self._id, "RUNNING")
        settings = {_name(key): as_text(value) for key, value in run.settings.items()}
        entities = self._mlflow.entities
        # A parameter can never change, so a setting that a resume has changed becomes a tag.
        changed = {k: v for k, v in settings.items() if own.data.tags.get(k, saved.get(k, v)) != v}
        client.log_batch(
            self._id,
            params=[entities.Param(k, v) for k, v in settings.items() if k not in saved],
            tags=[entities.RunTag(key, value) for key, value in changed.items()],
        )

    def scalars(self, step: int, values: Mapping[str, float]) -> None:
        """Logs the numbers as metrics."""
        metric, now = self._mlflow.entities.Metric, int(1000 * time.time())
        self._client.log_batch(
            self._id, [metric(_name(k), x, now, step) for k, x in values.items()]
        )

    def clip(self, step: int, tag: str, gif: bytes) -> None:
        """Logs the artifact TAG/STEP.gif."""
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder, f"{step}.gif")).write_bytes(gif)
            self._client.log_artifact(self._id, str(path), _name(tag))

    def text(self, step: int, tag: str, text: str) -> None:
        """Logs the artifact TAG/STEP.txt."""
        self._client.log_text(self._id, text, f"{_name(tag)}/{step}.txt")

    def close(self, status: str) -> None:
        """Marks the run as finished, killed or failed."""
        self._client.set_terminated(self._id, _STATUSES[status])

    def _experiment_id(self) -> str:
        if chosen := os.environ.get("MLFLOW_EXPERIMENT_ID"):
            return chosen
        name = os.environ.get("MLFLOW_EXPERIMENT_NAME") or "distrl"
        try:
            return self._client.create_experiment(name)
        except self._mlflow.MlflowException:
            # Looking first would not do, since the runs of a sweep start at the same moment.
            if experiment := self._client.get_experiment_by_name(name):
                return experiment.experiment_id
            raise


@contextmanager
def _alone_in_database(uri: str) -> Iterator[None]:
    """Holds a lock beside an SQLite file. Two runs that made its tables at once would ruin it."""
    if not uri.startswith("sqlite"):
        yield
        return
    from sqlalchemy import make_url

    path = Path(f"{make_url(uri).database}.lock")
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def _name(tag: str) -> str:
    """Replaces what MLflow refuses in a name. One such name would fail a whole batch."""
    parts = (re.sub(r"[^\w. -]|^\.+$", "_", part) or "_" for part in tag.split("/"))
    return "/".join(parts)[:250]
