"""Writing a picture again with other pixels, and with all else that its file had."""

from pathlib import Path

from keras_contrast._cli.rewriting import pictures, tiffs
from keras_contrast._cli.rewriting.planes import Change, reading


def output_name(file: Path) -> str:
    """The file's own name, with `.png` appended if its format would spoil the new pixels."""
    try:
        is_lossless = tiffs.can_rewrite(file) or pictures.is_lossless(file)
    except Exception:  # `rewrite` will say what is wrong with it.
        return file.name
    return file.name if is_lossless else f"{file.name}.png"


def rewrite(file: Path, target: Path, change: Change) -> None:
    """`change` alters planes that share their noise, `(h, w)` or `(h, w, 3)`, in place."""
    with reading(file):
        is_tiff = tiffs.can_rewrite(file)
    (tiffs if is_tiff else pictures).rewrite(file, target, change)
