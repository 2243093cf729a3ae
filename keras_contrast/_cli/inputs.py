"""The files that the INPUT arguments stand for, and their names in the results."""

import argparse
import os
from collections.abc import Iterable
from pathlib import Path

import keras_contrast as kc
from keras_contrast._cli.problems import InputError, checking_input


def named_files(args: argparse.Namespace) -> dict[Path, Path]:
    """Each file's name is relative to its INPUT or, if two would clash, to the folder above all."""
    output, roots = args.output.resolve(), {}
    for source in args.inputs:
        if source.resolve() == output:
            raise InputError(f"Results would mix with the pictures in {source}. Change --output.")
        # A rerun must not take its earlier results for new pictures.
        holds_results = source.resolve() in output.parents
        with checking_input():
            files = kc.data.list_images(source, split="all", pattern=args.pattern)
        for file in files:
            if not (holds_results and output in file.parent.resolve().joinpath("_").parents):
                roots[file] = source if source.is_dir() else source.parent
    if not roots:
        raise InputError(f"All the pictures lie in {args.output}. Choose another --output.")
    names = {file: file.relative_to(root) for file, root in roots.items()}
    if len(set(names.values())) < len(names):
        top = os.path.commonpath([os.path.abspath(root) for root in roots.values()])  # noqa: PTH100
        names = {file: Path(os.path.relpath(file, top)) for file in roots}
    return names


def refuse_overwriting(targets: Iterable[Path], inputs: Iterable[Path]) -> None:
    """Links and file systems that ignore case give one file several names."""

    def by_identity(files: Iterable[Path]) -> dict[tuple[int, int], Path]:
        return {((s := file.stat()).st_dev, s.st_ino): file for file in files if file.exists()}

    written, read = by_identity(targets), by_identity(inputs)
    if both := written.keys() & read.keys():
        raise InputError(f"A result would replace {read[min(both)]}. Choose another --output.")
