"""One JSON record for each run, beside the scripts. A run that has its record is not repeated."""

import argparse
import json
import os
import platform
import subprocess
import time
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any

import keras

RESULTS = Path(__file__).parents[1] / "results"
Record = dict[str, Any]


def parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--results", type=Path, default=RESULTS, help="where records are kept")
    parser.add_argument(
        "--work", type=Path, default=Path("outputs/benchmarks"), help="where models are kept"
    )
    return parser


def _commit() -> str:
    command = ["git", "describe", "--always", "--dirty"]
    return subprocess.run(
        command, cwd=RESULTS.parent, capture_output=True, text=True
    ).stdout.strip()


def gpu() -> str | None:
    """The name of the GPU that JAX runs on, if any."""
    if keras.backend.backend() != "jax":
        return None
    import jax

    return jax.devices()[0].device_kind if jax.default_backend() == "gpu" else None


def _machine() -> Record:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = [line.split(":")[1].strip() for line in lines if line.startswith("model name")]
    backend = keras.backend.backend()
    return {
        "processor": names[0] if names else platform.processor(),
        "cores": os.cpu_count(),
        "keras": keras.__version__,
        backend: version(backend),
        "gpu": gpu(),
    }


# Read once: this is the code that the process has imported.
_PROVENANCE = {"commit": _commit(), "machine": _machine()}


def recorded(path: Path, settings: Record, run: Callable[[], Record]) -> Record:
    """The scores in `path`.json, after calling `run` for them if the file is missing."""
    path = path.parent / f"{path.name}.json"
    settings = json.loads(json.dumps(settings))
    if path.exists():
        record = json.loads(path.read_bytes())
        if record["settings"] != settings:
            raise SystemExit(f"{path} has other settings. Delete it, or choose other --results.")
        return record["scores"]
    start, cpu_start = time.perf_counter(), time.process_time()
    scores = run()
    seconds = round(time.perf_counter() - start, 1)
    times = {"seconds": seconds, "cpu_seconds": round(time.process_time() - cpu_start, 1)}
    record = {"settings": settings, **_PROVENANCE, **times, "scores": scores}
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(".draft")
    draft.write_text(json.dumps(record, default=lambda value: value.tolist()) + "\n")
    draft.replace(path)
    print(f"{path.stem}: {seconds} s", flush=True)
    return json.loads(path.read_bytes())["scores"]


def load(pattern: str) -> list[Record]:
    return [json.loads(path.read_bytes()) for path in sorted(RESULTS.glob(f"{pattern}.json"))]


def scores(name: str) -> Record:
    (record,) = load(name)
    return record["scores"]
