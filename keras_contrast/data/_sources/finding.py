"""Finding and choosing image files."""

import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path, PurePath

from keras_contrast import _checks
from keras_contrast.data._arguments import warn

STILL_SUFFIXES = (
    *(".avif", ".bmp", ".gif", ".jfif", ".jp2", ".jpe", ".jpeg", ".jpg", ".pbm", ".pgm", ".png"),
    *(".pnm", ".ppm", ".tga", ".webp"),
)
IMAGE_SUFFIXES = (*STILL_SUFFIXES, ".btf", ".lsm", ".stk", ".tf2", ".tf8", ".tif", ".tiff")
# Pictures that a person would expect to load, unlike notes and tables.
_UNREAD_SUFFIXES = (
    *(".apng", ".arw", ".cr2", ".cr3", ".czi", ".dcm", ".dib", ".dm3", ".dm4", ".dng", ".exr"),
    *(".fit", ".fits", ".hdr", ".heic", ".heif", ".hif", ".ims", ".j2k", ".jpx", ".jxl", ".lif"),
    *(".mpo", ".mrc", ".nd2", ".ndpi", ".nef", ".nii", ".oib", ".oir", ".orf", ".pcx", ".pfm"),
    *(".psd", ".qptiff", ".raf", ".rw2", ".scn", ".svs", ".vsi", ".zvi"),
)
_MASK_ENDING = re.compile(r"[ _.-](mask|gt|label|seg|segmentation)$", re.IGNORECASE)
_MASK_FOLDER = re.compile(r"(.*[ _-])?(annotations|ground_?truth|gt|labels|masks?)", re.IGNORECASE)


def walk(folder: Path, ancestors: tuple[Path, ...] = ()) -> Iterator[Path]:
    """The visible pictures at any depth, in sorted order, whether or not their format is read."""
    if (real := folder.resolve()) in ancestors:  # A link back up the tree.
        return
    for entry in entries(folder):
        if entry.is_dir():
            yield from walk(entry, (*ancestors, real))
        elif entry.suffix.lower() in IMAGE_SUFFIXES + _UNREAD_SUFFIXES:
            yield entry


def entries(folder: Path) -> list[Path]:
    visible = (entry for entry in folder.iterdir() if not entry.name.startswith((".", "__MACOSX")))
    return sorted(visible, key=lambda entry: entry.name)


def is_image(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES


def matching(files: list[Path], pattern: str | None, root: Path | None = None) -> list[Path]:
    """The files whose paths end as `pattern` says. A relative one sees nothing above `root`."""
    if pattern is None:
        return files
    if not isinstance(pattern, str) or not PurePath(pattern.removeprefix("!")).parts:
        raise _checks.invalid("pattern", pattern, "a glob such as '*.jpg'")
    glob, wanted = PurePath(pattern.removeprefix("!").lower()), not pattern.startswith("!")
    above = len(root.absolute().parts) - 1 if root and not glob.is_absolute() else 0
    return [f for f in files if _ends_with(f.absolute().parts[above:], glob.parts) == wanted]


def _ends_with(names: Sequence[str], globs: Sequence[str]) -> bool:
    """`PurePath.match` would take `**` for exactly one folder."""
    if not globs:
        return True
    if globs[-1] == "**":
        return any(_ends_with(names[:end], globs[:-1]) for end in range(len(names) + 1))
    matches = bool(names) and fnmatchcase(names[-1].lower(), globs[-1])
    return matches and _ends_with(names[:-1], globs[:-1])


def report_skipped(files: list[Path], why: str) -> None:
    if files:
        warn(f"Skipped {len(files)} image(s) {why}, such as {files[0]}")


def refuse_masks(files: list[Path], root: Path) -> None:
    """Refuses files that are named as companions of others."""
    first: dict[tuple[Path, str], Path] = {}
    pairs = []
    for file in files:
        twin = first.setdefault((file.parent, _MASK_ENDING.sub("", file.stem)), file)
        if twin != file:
            pairs.append((twin, file))
    depth = len(root.parts)
    in_mask_folder = {f: any(map(_MASK_FOLDER.fullmatch, f.parts[depth:-1])) for f in files}
    pictures = {file.stem: file for file in files if not in_mask_folder[file]}
    for file in filter(in_mask_folder.get, files):
        if picture := pictures.get(_MASK_ENDING.sub("", file.stem)):
            pairs.append((picture, file))
    if pairs:
        raise ValueError(
            f"{len(pairs)} file(s) look like masks or copies of others, such as {pairs[0][1]} "
            f"beside {pairs[0][0]}. Choose with `pattern`, as in '*.jpg', "
            "'!*_mask.png' or 'images/**'; '*' keeps them all."
        )
