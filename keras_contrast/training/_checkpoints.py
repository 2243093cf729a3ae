"""Resuming after a kill.

A directory holds `progress.json` and the files that it names: for each phase the weights, and
any state that Keras leaves out of them. A new file is complete before the record is replaced in
one step, so the record never names a torn one.
"""

import contextlib
import json
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import keras
import numpy as np

from keras_contrast._fingerprint import refuse_changed
from keras_contrast._types import Array, Config
from keras_contrast._writing import replacing

_FORMAT = 3
_SCRATCH_PREFIX = ".stored-features-"

Value = TypeVar("Value")


def _flush(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())


def _as_json(value: Any) -> Any:
    return json.loads(json.dumps(value))


def _read(path: Path) -> Config:
    with contextlib.suppress(ValueError, KeyError, TypeError):
        record = json.loads(path.read_bytes())
        if record["format"] <= _FORMAT and isinstance(record["settings"], dict):
            return dict(record)
    raise ValueError(f"{path} is not a record that this version of keras_contrast reads.")


class Checkpoints:
    """Without a directory it only keeps the history.

    `settings()` describes the run. `migrate(record, description)` is from `_migration.py`.
    """

    def __init__(
        self,
        directory: str | os.PathLike[str] | None,
        settings: Callable[[], Config] = dict,
        migrate: Any = None,
    ) -> None:
        self.directory = None if directory is None else Path(directory)
        self.record: Config = {"format": _FORMAT, "phases": {}}
        if self.directory is None:
            return
        self.record["settings"] = current = _as_json(settings())
        if not (path := self.directory / "progress.json").exists():
            self.directory.mkdir(parents=True, exist_ok=True)
            return
        self.record = _read(path)
        if self.record["format"] == _FORMAT:
            refuse_changed(self.record["settings"], current, "checkpoint_dir", self.directory)
        else:
            old, new = _as_json(migrate(self.record, current))
            refuse_changed(old, new, "checkpoint_dir", self.directory)
            self.record |= {"format": _FORMAT, "settings": current}
            self._write(self.directory)

    def _write(self, directory: Path) -> None:
        with replacing(directory / "progress.json") as draft:
            draft.write_text(json.dumps(self.record, indent=1), encoding="utf-8")

    @contextlib.contextmanager
    def scratch(self) -> Iterator[Path]:
        """A folder for large temporary files, in place of any that a killed run left."""
        for stale in self.directory.glob(f"{_SCRATCH_PREFIX}*") if self.directory else ():
            shutil.rmtree(stale)
        with tempfile.TemporaryDirectory(prefix=_SCRATCH_PREFIX, dir=self.directory) as folder:
            yield Path(folder)

    def settle(self, name: str, value: Value) -> Value:
        """`value`, which must fit into JSON, unless the run being resumed had its own."""
        settled: Value = self.record.setdefault("measured", {}).setdefault(name, value)
        return settled

    def histories(self) -> dict[str, dict[str, list[float]]]:
        """The logs of each phase that has any."""
        phases = self.record["phases"]
        return {phase: entry["history"] for phase, entry in phases.items() if entry["history"]}

    def restore(self, phase: str, model: keras.Model) -> int:
        """Load the phase's last weights and optimiser state, and return its finished epochs."""
        entry = self.record["phases"].setdefault(phase, {"epochs": 0, "history": {}})
        if self.directory and "file" in entry:
            model.load_weights(self.directory / entry["file"])
        return int(entry["epochs"])

    def stopped_early(self, phase: str) -> bool:
        return bool(self.record["phases"][phase].get("stopped"))

    def state(self, phase: str) -> dict[str, Array]:
        """What was last saved beside the phase's weights."""
        name = self.record["phases"][phase].get("state")
        if not (self.directory and name):
            return {}
        with np.load(self.directory / name) as arrays:
            return dict(arrays)

    def save(
        self, phase: str, model: keras.Model, logs: Config, state: Config | None = None
    ) -> None:
        entry = self.record["phases"][phase]
        entry["epochs"] += 1
        entry["stopped"] = bool(getattr(model, "stop_training", False))
        for name, value in logs.items():
            entry["history"].setdefault(name, []).append(float(value))
        if self.directory is None:
            return
        previous = [entry.pop(key) for key in ("file", "state") if key in entry]
        entry["file"] = f"{phase}-{entry['epochs']}.weights.h5"
        model.save_weights(self.directory / entry["file"])
        _flush(self.directory / entry["file"])
        if state:
            entry["state"] = f"{phase}-{entry['epochs']}.npz"
            np.savez(self.directory / entry["state"], **state)
            _flush(self.directory / entry["state"])
        self._write(self.directory)
        for name in previous:
            (self.directory / name).unlink()
