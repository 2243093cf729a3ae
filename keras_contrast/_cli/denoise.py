"""`keras-contrast denoise`."""

import argparse
import hashlib
from collections.abc import Sequence
from pathlib import Path

import keras

import keras_contrast as kc
from keras_contrast._cli import inputs, model_files
from keras_contrast._cli.problems import InputError, Skipped, checking_input
from keras_contrast._cli.rewriting import output_name, rewrite
from keras_contrast._types import Array
from keras_contrast._writing import replacing

_PLANES_TO_MEASURE = 8


def _digest(file: Path) -> str:
    with file.open("rb") as contents:
        return hashlib.file_digest(contents, "sha256").hexdigest()


class _Journal:
    """Which results in a folder this command wrote, and from which picture and settings."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / ".denoised"
        self._path.touch()
        self._jobs: dict[str, set[str]] = {}
        for line in self._path.read_text("ascii", "replace").splitlines():
            result, _, job = line.partition(" ")
            self._jobs.setdefault(result, set()).add(job)

    def is_finished(self, target: Path, job: str) -> bool:
        if not target.exists():
            return False
        if not (jobs := self._jobs.get(_digest(target))):
            raise InputError(f"{target} is not an earlier result, so it stays. Move or delete it.")
        return job in jobs

    def add(self, result: Path, job: str) -> None:
        with self._path.open("a", encoding="ascii") as lines:
            lines.write(f"\n{_digest(result)} {job}")


def _denoise(model: kc.models.Denoiser, planes: Sequence[Array], sigma: float | None) -> None:
    """In place."""
    noise = None
    if sigma is None:
        with checking_input():
            noise = kc.models.estimate_noise(list(planes[:: 1 + len(planes) // _PLANES_TO_MEASURE]))
        print(noise, flush=True)
    progress = keras.utils.Progbar(len(planes), verbose=len(planes) > 1, unit_name="plane")
    for plane in planes:
        with checking_input():
            plane[...] = model.denoise(plane, sigma, noise=noise)
        progress.add(1)


def run(args: argparse.Namespace, skipped: Skipped) -> None:
    names = inputs.named_files(args)
    sources: dict[Path, Path] = {}
    for file, name in names.items():
        target = args.output / name.with_name(output_name(file))
        if sources.setdefault(target, file).resolve() != file.resolve():
            raise InputError(f"Both {sources[target]} and {file} would be written to {target}.")
    inputs.refuse_overwriting(sources, names)
    model = model_files.load(args.model) if args.model else kc.models.pretrained_denoiser()
    if not isinstance(model, kc.models.Denoiser):
        raise InputError(f"--model {args.model} must hold a Denoiser.")
    settings = f"{args.sigma} {_digest(args.model) if args.model else kc.__version__}"

    args.output.mkdir(parents=True, exist_ok=True)
    journal = _Journal(args.output)
    for number, (target, file) in enumerate(sources.items(), 1):
        with skipped.if_refused(file):
            with checking_input(OSError):
                job = f"{_digest(file)} {settings}"
            is_finished = journal.is_finished(target, job)
            print(f"{number}/{len(sources)} {target}{' is done' * is_finished}", flush=True)
            if not is_finished:
                target.parent.mkdir(parents=True, exist_ok=True)
                with replacing(target) as draft:
                    rewrite(file, draft, lambda planes: _denoise(model, planes, args.sigma))
                    journal.add(draft, job)
