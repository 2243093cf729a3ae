"""Measure PatchCore (Roth and others, 2022) on the split of `novelty.py`.

Each image is described by the local features of a network trained on ImageNet, which
`transformers` downloads. A position scores its distance to the nearest of a well-spread sample of
good features.
"""

import math
from pathlib import Path

import numpy as np
import torch
from novelty import RATE, Split, measure, stretched
from parts import records
from scipy.ndimage import gaussian_filter
from torch.nn import functional
from transformers import ResNetModel

NETWORK, SIZE, WIDTH, SKETCH, KEPT = "microsoft/resnet-50", 224, 256, 64, 0.01
MEAN, DEVIATION = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]


def features_of(network: torch.nn.Module, image: np.ndarray) -> torch.Tensor:
    """`(rows, columns, 2 * WIDTH)`, from the second and third blocks."""
    pixels = (torch.tensor(stretched(image[..., 0], SIZE, SIZE)) - MEAN) / DEVIATION
    maps, parts = network.encoder.stages[0](network.embedder(pixels[None])), []
    for stage in network.encoder.stages[1:3]:
        maps = stage(maps)
        pooled = functional.avg_pool2d(maps, 3, 1, 1).unflatten(1, (WIDTH, -1)).mean(2)
        parts.append(functional.interpolate(pooled, SIZE // 8, mode="bilinear"))
    return torch.cat(parts, 1)[0].permute(1, 2, 0)


def coreset(rows: torch.Tensor) -> torch.Tensor:
    """Repeatedly keeps the row that is farthest from those kept, in a random projection."""
    sketch = rows @ torch.randn(rows.shape[1], SKETCH)
    squares, chosen = sketch.square().sum(1), [0]
    nearest = torch.full_like(squares, math.inf)
    while len(chosen) < KEPT * len(rows):
        last = chosen[-1]
        nearest = torch.minimum(nearest, squares + squares[last] - 2 * (sketch @ sketch[last]))
        chosen.append(int(nearest.argmax()))
    return rows[chosen]


@torch.no_grad()
def patchcore(tiles: Path) -> records.Record:
    torch.manual_seed(0)
    train, validation, test = (Split(tiles / name) for name in ("train", "validation", "test"))
    network = ResNetModel.from_pretrained(NETWORK).eval()
    bank = coreset(torch.cat([features_of(network, image).flatten(0, 1) for image in train.good]))

    def maps_of(images: list[np.ndarray]) -> tuple[np.ndarray, list[np.ndarray]]:
        grids = [torch.cdist(features_of(network, x), bank).amin(-1).numpy() for x in images]
        maps = [
            stretched(gaussian_filter(grid, 0.5), *image.shape[:2])
            for grid, image in zip(grids, images, strict=True)
        ]
        return np.max(grids, (1, 2)), maps

    good = np.sort(maps_of(validation.good)[0])
    threshold = good[-math.floor((len(good) + 1) * RATE)]
    splits = {"validation": validation, "test": test}
    return {name: measure(maps_of, split, threshold) for name, split in splits.items()}


def main() -> None:
    parser = records.parser(__doc__)
    parser.add_argument("tiles", type=Path)
    args = parser.parse_args()
    settings = {"network": NETWORK, "size": SIZE, "kept": KEPT}
    path = args.results / "novelty" / "patchcore"
    print(records.recorded(path, settings, lambda: patchcore(args.tiles)))


if __name__ == "__main__":
    main()
