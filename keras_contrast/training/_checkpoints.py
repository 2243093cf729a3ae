"""Resuming after a kill.

A directory holds `progress.json` and the weight files that it names, one for each phase. A new
file is complete before the record is replaced in one step, so the record never names a torn one.
"""

import contextlib
import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import keras

from keras_contrast._types import Config

_FORMAT = 1
_SCRATCH_PREFIX = ".stored-features-"


def _flush(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())


class Checkpoints:
    """Without a directory it only keeps the history."""

    def __init__(self, directory: str | os.PathLike[str] | None, settings: Config) -> None:
        self.directory = None if directory is None else Path(directory)
        settings = json.loads(json.dumps(settings))
        self.record: Config = {"format": _FORMAT, "settings": settings, "phases": {}}
        if self.directory is None:
            return
        self.directory.mkdir(parents=True, exist_ok=True)
        if (path := self.directory / "progress.json").exists():
            try:
                self.record = json.loads(path.read_bytes())
                known, saved = self.record["format"] <= _FORMAT, self.record["settings"]
            except (ValueError, KeyError, TypeError):
                known = False
            if not known:
                raise ValueError(f"{path} is not a record that this version of fit_protocol reads.")
            if changed := [key for key in saved if saved[key] != settings.get(key)]:
                raise ValueError(
                    f"`checkpoint_dir` holds a run that differs in {', '.join(changed)}. Choose "
                    f"another directory. Received: checkpoint_dir={str(directory)!r}"
                )

    @contextlib.contextmanager
    def scratch(self) -> Iterator[Path]:
        """A folder for large temporary files, in place of any that a killed run left."""
        for stale in self.directory.glob(f"{_SCRATCH_PREFIX}*") if self.directory else ():
            shutil.rmtree(stale)
        with tempfile.TemporaryDirectory(prefix=_SCRATCH_PREFIX, dir=self.directory) as folder:
            yield Path(folder)

    def settle(self, name: str, value: float) -> float:
        """`value`, unless the run being resumed had measured its own."""
        return float(self.record.setdefault("measured", {}).setdefault(name, value))

    def history(self, phase: str) -> dict[str, list[float]]:
        return self.record["phases"][phase]["history"]

    def restore(self, phase: str, model: keras.Model) -> int:
        """Load the phase's last weights and optimiser state, and return its finished epochs."""
        entry = self.record["phases"].setdefault(phase, {"epochs": 0, "history": {}})
        if self.directory and "file" in entry:
            model.load_weights(self.directory / entry["file"])
        return int(entry["epochs"])

    def stopped_early(self, phase: str) -> bool:
        return bool(self.record["phases"][phase].get("stopped"))

    def save(self, phase: str, model: keras.Model, logs: dict[str, Any]) -> None:
        entry = self.record["phases"][phase]
        entry["epochs"] += 1
        entry["stopped"] = bool(getattr(model, "stop_training", False))
        for name, value in logs.items():
            entry["history"].setdefault(name, []).append(float(value))
        if self.directory is None:
            return
        previous, entry["file"] = entry.get("file"), f"{phase}-{entry['epochs']}.weights.h5"
        model.save_weights(self.directory / entry["file"])
        _flush(self.directory / entry["file"])
        draft = self.directory / "progress.draft"
        draft.write_text(json.dumps(self.record, indent=1), encoding="utf-8")
        _flush(draft)
        draft.replace(self.directory / "progress.json")
        if previous:
            (self.directory / previous).unlink()
