"""The splits and classes of a tree of folders."""

import re
from collections import Counter
from pathlib import Path

from keras_contrast.data._arguments import some, warn
from keras_contrast.data._sources import finding
from keras_contrast.data._sources.classes import given_ids, number_classes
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
        splits = self._splits(split)
        if not splits and split != "all":
            self._check_for_hidden_splits()
        splits = splits or {"train": self._root}
        return self._select([splits[name] for name in choose_splits(split, splits, self._root)])

    def labelled(
        self, split: str, class_names: list[str] | None
    ) -> tuple[list[Path], list[int], list[str]]:
        """The files of a split, their class ids and the class names."""
        tops = set(self._subfolders)
        tops_are_classes = len(tops) > 1 and tops <= set(class_names or ())
        splits = {} if tops_are_classes else self._splits(split)
        if not splits and class_names is None:
            self._check_top_folders_are_classes()
        if not splits and split != "all":
            self._check_for_nested_splits()
        splits = splits or {"train": self._root}
        classes = {name: _classes_in(folder, self.files) for name, folder in splits.items()}
        found = {name: set(of_file.values()) for name, of_file in classes.items() if of_file}
        # Classes come from every split, so that an id means the same in each.
        order = sorted(set().union(*found.values()))
        if len(order) < (1 if class_names else 2):
            raise ValueError(
                "`source` must have a subfolder of images for each of two or more classes, but has "
                f"{order or 'none'}. Received: {self._arguments()}"
            )
        chosen = choose_splits(split, found, self._root)
        class_of = {file: name for part in chosen for file, name in classes[part].items()}
        folders = [splits[name] for name in chosen]
        if loose := [file for file in self._select(folders) if file not in class_of]:
            warn(f"Skipped {len(loose)} image(s) outside any class folder, such as {loose[0]}")
        if class_names:
            ids = given_ids(set(class_of.values()), class_names)
        else:
            present = {e.name for folder in folders for e in finding.entries(folder) if e.is_dir()}
            if empty := sorted(present - set(order)):
                warn(f"Skipped class folders without images in {self._root}: {empty}")
            class_names, ids = number_classes(found, order, str(self._root))
        return list(class_of), [ids[name] for name in class_of.values()], class_names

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

    def _select(self, folders: list[Path]) -> list[Path]:
        files = finding.readable([f for folder in folders for f in _inside(folder, self._matches)])
        if not files:
            raise ValueError(f"`source` holds no image files. Received: {self._arguments()}")
        if self._pattern is None or self._pattern.startswith("!"):
            finding.warn_of_masks(files, self._root)
        return files

    def _check_top_folders_are_classes(self) -> None:
        if twins := self._named_alike_but_for_split():
            raise ValueError(
                f"{some(twins)} in {str(self._root)!r} could be splits or classes. Pass one of "
                "them as `source`, or the classes as `class_names`."
            )
        shared = self._shared_subfolders() or self._subfolders_of_a_split()
        if not shared or any(map(split_role, shared)):
            return
        tops = list(self._subfolders)
        message = (
            f"The classes of {str(self._root)!r} could be {some(tops)} or, inside those, "
            f"{some(shared)}. Pass the former as `class_names`, or one of them as `source`."
        )
        if self._tops_resemble_splits():
            raise ValueError(message)
        warn(f"{message} Taking the former.")

    def _check_for_hidden_splits(self) -> None:
        self._check_for_nested_splits()
        if twins := self._named_alike_but_for_split():
            self._warn_of_mixing(twins)
        elif self._shared_subfolders() and self._tops_resemble_splits():
            self._warn_of_mixing(list(self._subfolders))

    def _check_for_nested_splits(self) -> None:
        for top, names in self._subfolders.items():
            paths = [f"{top}/{name}" for name in sorted(names) if split_role(name)]
            paths = [path for path in paths if _inside(self._root / path, self.files)]
            if len({split_role(Path(path).name) for path in paths}) > 1:
                self._warn_of_mixing(paths)
                return

    def _warn_of_mixing(self, folders: list[str]) -> None:
        warn(
            f"{some(folders)} in {self._root} look like splits, but load together. Choose with "
            '`source` or `pattern`, or pass `split="all"`.'
        )

    def _shared_subfolders(self) -> list[str]:
        """Two or more subfolder names that recur in most top folders, or none."""
        groups = [{name.lower() for name in names} for names in self._subfolders.values()]
        counts = Counter(name for group in groups for name in group)
        shared = sorted(name for name, n in counts.items() if n > max(1, len(groups) / 2))
        return shared if len(shared) > 1 else []

    def _subfolders_of_a_split(self) -> list[str]:
        """Two or more subfolders of a top folder with the name of a split, or none."""
        inner = (names for top, names in self._subfolders.items() if split_role(top))
        return next((sorted(names) for names in inner if len(names) > 1), [])

    def _named_alike_but_for_split(self) -> list[str]:
        """Top folders such as `meta_train` and `meta_test`."""
        groups: dict[tuple[str, ...], dict[str, str]] = {}
        for top in self._subfolders:
            words = re.findall("[a-z]+", top.lower())
            rest = tuple(word for word in words if word not in SPLIT_WORDS)
            for word in SPLIT_WORDS.intersection(words):
                groups.setdefault(rest, {})[standard_name(word)] = top
        return next((sorted(g.values()) for g in groups.values() if len({*g.values()}) > 1), [])

    def _tops_resemble_splits(self) -> bool:
        words = (re.findall("[a-z]+", name.lower()) for name in self._subfolders)
        return sum(map(SPLIT_WORDS.isdisjoint, words)) <= 1

    def _arguments(self) -> str:
        return f"source={str(self._root)!r}" + f", pattern={self._pattern!r}" * bool(self._pattern)


def _inside(folder: Path, files: list[Path]) -> list[Path]:
    return [file for file in files if file.parts[: len(folder.parts)] == folder.parts]


def _classes_in(folder: Path, files: list[Path]) -> dict[Path, str]:
    depth = len(folder.parts)
    return {f: f.parts[depth] for f in _inside(folder, files) if len(f.parts) > depth + 1}
