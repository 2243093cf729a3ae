"""The splits and classes of a tree of folders."""

import re
from collections.abc import Iterable
from pathlib import Path

from keras_contrast.data._arguments import some, warn
from keras_contrast.data._sources import finding
from keras_contrast.data._sources.classes import ordered_classes
from keras_contrast.data._sources.listing import (
    SPLIT_NAMES,
    SPLIT_WORDS,
    choose_splits,
    split_role,
    standard_name,
)


class Tree:
    """A folder of images, read from the disk once.

    Attributes:
        files: The images of every split that match the pattern.
    """

    def __init__(self, root: Path, pattern: str | None) -> None:
        self._root, self._pattern = root, pattern
        found = list(finding.walk(root))
        self._matches = finding.matching(found, pattern, root)
        self.files = [file for file in self._matches if finding.is_image(file)]
        # The layout is that of all images, so that a pattern cannot turn a split into a class.
        self._subfolders: dict[str, set[str]] = {}
        for file in filter(finding.is_image, found):
            if folders := file.parts[len(root.parts) : -1]:
                self._subfolders.setdefault(folders[0], set()).update(folders[1:2])

    def images(self, split: str) -> list[Path]:
        splits = self._splits(split) or self._unsplit(split)
        return self._select([splits[name] for name in choose_splits(split, splits, self._root)])

    def labelled(
        self, split: str, class_names: list[str] | None
    ) -> tuple[list[Path], list[str], list[str]]:
        """The files of a split, the class of each, and all classes in the order of their ids."""
        tops = self._subfolders
        tops_are_classes = len(tops) > 1 and set(tops) <= set(class_names or ())
        splits = {} if tops_are_classes else self._splits(split)
        if not splits and not class_names:
            nesting = [top for top, inner in tops.items() if split_role(top) and len(inner) > 1]
            if doubtful := nesting or _named_as_splits((top,) for top in tops):
                raise ValueError(
                    f"{some(doubtful)} in {str(self._root)!r} could be splits or classes. Pass a "
                    "split as `source`, or the classes as `class_names`."
                )
        splits = splits or self._unsplit(split, shallowest=2)
        classes = {name: _classes_in(folder, self.files) for name, folder in splits.items()}
        found = {name: set(of_file.values()) for name, of_file in classes.items() if of_file}
        if len(every := sorted(set().union(*found.values()))) < (1 if class_names else 2):
            raise ValueError(
                "`source` must have a subfolder of images for each of two or more classes, but has "
                f"{every or 'none'}. Received: {self._arguments()}"
            )
        chosen = choose_splits(split, found, self._root)
        class_of = {file: name for part in chosen for file, name in classes[part].items()}
        folders = [splits[name] for name in chosen]
        loose = [file for file in self._select(folders) if file not in class_of]
        finding.report_skipped(loose, "outside any class folder")
        if not class_names:
            present = {e.name for folder in folders for e in finding.entries(folder) if e.is_dir()}
            if empty := sorted(present - set(every)):
                warn(f"Skipped class folders without images in {self._root}: {empty}")
            class_names = ordered_classes(found, str(self._root))
        return list(class_of), list(class_of.values()), class_names

    def _splits(self, split: str) -> dict[str, Path]:
        """The top folders that are splits, if any are."""
        tops = list(self._subfolders)
        names = [name for name in tops if name.lower() in SPLIT_NAMES]
        # A lone `train` beside `car` and `ship` is a class.
        if len({standard_name(name) for name in names}) < 2 and names != tops:
            roles = {split_role(name) for name in tops}
            names = tops if None not in roles and {"train"} < roles else []
        others = [name for name in tops if name not in names]
        if names and split in others:
            names = [*names, split]
        elif names and others and split == "all":
            warn(f"Skipped {some(others)} in {self._root}, which are not named as splits.")
        # Unpacking an archive into a folder of its own name doubles that folder.
        doubled = {name for name in names if self._subfolders[name] == {name}}
        return {name: self._root / name / (name if name in doubled else "") for name in names}

    def _unsplit(self, split: str, shallowest: int = 1) -> dict[str, Path]:
        """The whole tree as training data, unless held-out images would leak into them."""
        paths = {file.parts[len(self._root.parts) : -1] for file in self.files}
        folders = {path[:end] for path in paths for end in range(shallowest, len(path) + 1)}
        if split != "all" and (
            mixed := _named_as_splits(folders) or self._laid_out_as_splits(folders)
        ):
            raise ValueError(
                f"{some(mixed)} in {str(self._root)!r} look like splits, but would load together. "
                'Choose with `source` or `pattern`, or pass `split="all"`.'
            )
        return {"train": self._root}

    def _laid_out_as_splits(self, folders: set[tuple[str, ...]]) -> list[str]:
        """A top folder that is named as a split, and the others with just its subfolders."""
        tops = {top: inner for top, inner in self._subfolders.items() if (top,) in folders}
        layouts = [inner for top, inner in tops.items() if split_role(top) and len(inner) > 1]
        alike = [top for top, inner in tops.items() if inner in layouts]
        return alike if len(alike) > 1 else []

    def _select(self, folders: list[Path]) -> list[Path]:
        found = [file for folder in folders for file in _inside(folder, self._matches)]
        unread = [file for file in found if not finding.is_image(file)]
        finding.report_skipped(unread, "that must be converted to PNG, TIFF or JPEG to be read")
        if not (files := list(filter(finding.is_image, found))):
            raise ValueError(f"`source` holds no image files. Received: {self._arguments()}")
        if self._pattern is None or self._pattern.startswith("!"):
            finding.refuse_masks(files, self._root)
        return files

    def _arguments(self) -> str:
        return f"source={str(self._root)!r}" + f", pattern={self._pattern!r}" * bool(self._pattern)


def _named_as_splits(folders: Iterable[tuple[str, ...]]) -> list[str]:
    """Folders side by side whose names differ in a split's word, as `seg_train` and `seg_test`."""
    groups: dict[tuple[str, ...], dict[str, str]] = {}
    for *above, name in sorted(folders):
        words = [role] if (role := split_role(name)) else re.findall("[a-z]+", name.lower())
        rest = [word for word in words if word not in SPLIT_WORDS]
        for word in SPLIT_WORDS.intersection(words):
            groups.setdefault((*above, "/", *rest), {})[standard_name(word)] = "/".join(
                [*above, name]
            )
    return next((sorted(g.values()) for g in groups.values() if len({*g.values()}) > 1), [])


def _inside(folder: Path, files: list[Path]) -> list[Path]:
    return [file for file in files if file.parts[: len(folder.parts)] == folder.parts]


def _classes_in(folder: Path, files: list[Path]) -> dict[Path, str]:
    depth = len(folder.parts)
    return {f: f.parts[depth] for f in _inside(folder, files) if len(f.parts) > depth + 1}
