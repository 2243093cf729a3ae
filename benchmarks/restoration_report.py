"""The tables of the guides to unrolled sparse coding and to denoising."""

from recognition_report import Rows
from records import scores


def unrolled_depths() -> Rows:
    yield ["Steps", *map(str, range(1, 11))]
    for form in ("dense", "convolutional"):
        for key, title in (("ista", "ISTA"), ("fista", "FISTA"), ("trained", "trained")):
            excesses = scores(f"unrolled/{form}")[key]
            yield [f"{form.capitalize()}, {title}", *(f"{100 * value:.3g}" for value in excesses)]
