"""What `distrl train` may be given in place of a preset or a file: a run directory, or a game."""

import os
import shlex
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from tempfile import NamedTemporaryFile

import gymnasium

from distrl import plugins
from distrl.config import presets
from distrl.config.loading import MAX_FILE_BYTES, Source, flatten, load_config, override
from distrl.config.schema import Config
from distrl.config.traits import among
from distrl.errors import InputError
from distrl.storage.checkpoints import Checkpoints
from distrl.storage.directory import CONFIG, read_summary
from distrl.storage.stores import Store, open_store, reading
from distrl.tasks.atari import catalog

# What `resolve_for_machine` fills in.
_FROM_THE_MACHINE = (
    *("actors.*", "learner.device", "learner.threads"),
    *("learner.games_per_batch", "learner.buffer_gb"),
)
_MAY_NAME_CODE = (
    *("env.games", "env.wrappers", "network.kind", "head.kind", "learner.loss", "run.loggers"),
)


def is_run_directory(source: str | PathLike[str]) -> bool:
    """Whether `source` names a folder or a bucket. A preset's bare name is the preset."""
    text = os.fspath(source)
    if isinstance(source, str) and _is_preset(text):
        return False
    return "://" in text or Path(text).expanduser().is_dir()


def refuse_game(source: Source, overrides: Sequence[str]) -> None:
    """Raises an `InputError` that says what to type, if `source` is a game and not a preset."""
    if not isinstance(source, str) or _is_preset(source) or Path(source).exists():
        return
    game = catalog.canonical(source)
    gymnasium_ids = {name.lower(): name for name in gymnasium.registry}
    if catalog.rom_of(game).removesuffix("_variants") in catalog.ACTIONS or game in catalog.SUITES:
        preset = "pong"
    elif source.lower() in gymnasium_ids:
        preset, game = "gym", gymnasium_ids[source.lower()]
    else:
        return
    command = shlex.join(["distrl", "train", preset, f"env.games={game}", *overrides])
    raise InputError(
        f"{source} is a game, not a preset. To train on it with the settings of {preset}, type:\n"
        f"  {command}\n`distrl presets` lists the other presets."
    )


def saved_config(store: Store) -> Config:
    """The settings in a run's config.yaml, which are those of its last launch."""
    with reading(store):
        try:
            text = store.read(CONFIG, MAX_FILE_BYTES + 1)
        except FileNotFoundError:
            text = None
        checkpoint = Checkpoints(store).peek()
    if text is None:
        if checkpoint is None:
            raise InputError(f"{store.location} is not a run directory: it has no {CONFIG}")
        return checkpoint.config
    # The file of an earlier release lacks the newer settings, which its checkpoint is given.
    earlier = flatten(checkpoint.config.flat()) if checkpoint else None
    with NamedTemporaryFile(suffix=".yaml") as file:  # the run may be in a bucket
        file.write(text)
        file.flush()
        try:
            return load_config(file.name, (), earlier)
        except InputError as error:
            cause = str(error).replace(file.name, "it")
            raise InputError(f"cannot use {store.location}/{CONFIG}: {cause}") from None


class SavedRun:
    """A run that is resumed by naming its directory."""

    def __init__(self, location: str | PathLike[str], run_dir: str | PathLike[str] | None) -> None:
        """`run_dir` is what the user also gave as `--run-dir`, if anything."""
        self.store = store = open_store(location)
        if run_dir is not None and open_store(run_dir).location != store.location:
            raise InputError(
                f"{store.location} is a run directory, so it resumes in place and takes no "
                f"--run-dir; to start another run with its settings, train its {CONFIG}"
            )
        self._saved = saved_config(store)
        with reading(store):
            self._launches = read_summary(store).get("launches") or []

    def config(self, overrides: Sequence[str], trust_code: bool) -> Config:
        """The saved settings and the overrides. What the last machine decided is `auto` again."""
        # Earlier releases did not record which settings were `auto`.
        keys = self._launches[-1]["auto"] if self._launches else self._saved.flat()
        config = self._with_auto([key for key in keys if among(key, _FROM_THE_MACHINE)], overrides)
        typed = {key for text in overrides for key in override(text)}
        settings = config.flat()
        named = [
            name
            for key in _MAY_NAME_CODE
            if key not in typed
            for name in _as_names(settings[key])
            if plugins.is_path(name)
        ]
        if named and not trust_code:
            raise InputError(
                f"this run needs the code of {', '.join(named)}, which has not been imported; "
                "if you trust it, pass --trust-code, or trust_code=True to distrl.train"
            )
        return config

    def given(self, overrides: Sequence[str]) -> Config:
        """The settings with `auto` wherever the run's first launch had it."""
        keys = self._launches[0]["auto"] if self._launches else []
        return self._with_auto([key for key in keys if key in self._saved.flat()], overrides)

    def _with_auto(self, keys: list[str], overrides: Sequence[str]) -> Config:
        # Accepting a change of code was for that launch alone.
        config = self._saved.with_values(run={"accept_code_change": False})
        for section, name in (key.split(".") for key in keys):
            config = config.with_values(**{section: {name: None}})
        return load_config(config, overrides)


def _is_preset(name: str) -> bool:
    try:
        presets.text(name)
    except InputError:
        return False
    return True


def _as_names(value: str | list[str] | None) -> list[str]:
    return [value] if isinstance(value, str) else value or []
