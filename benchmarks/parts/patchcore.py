"""PatchCore (Roth and others, 2022), as a rival to `NoveltyDetector`.

Each image is described by the local features of a network trained on ImageNet, which
`transformers` downloads. A position scores its distance to the nearest of a well-spread sample of
good features.
"""

import math

import numpy as np
import torch
from parts import defects, records
from scipy.ndimage import gaussian_filter
from torch.nn import functional
from transformers import ResNetModel

NETWORK, WIDTH, SKETCH, KEPT = "microsoft/resnet-50", 256, 64, 0.01
MEAN, DEVIATION = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]


def features_of(network: torch.nn.Module, image: np.ndarray, size: tuple[int, int]) -> torch.Tensor:
    """`(rows, columns, 2 * WIDTH)`, from the second and third blocks."""
    planes = np.stack([defects.stretched(plane, *size) for plane in np.moveaxis(image, 2, 0)])
    pixels = (torch.tensor(planes) - MEAN) / DEVIATION
    maps, parts = network.encoder.stages[0](network.embedder(pixels[None])), []
    for stage in network.encoder.stages[1:3]:
        maps = stage(maps)
        pooled = functional.avg_pool2d(maps, 3, 1, 1).unflatten(1, (WIDTH, -1)).mean(2)
        parts.append(functional.interpolate(pooled, [side // 8 for side in size], mode="bilinear"))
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
def measure(
    good: defects.Images,
    unseen: defects.Images,
    splits: dict[str, defects.Split],
    size: tuple[int, int],
) -> records.Record:
    torch.manual_seed(0)
    network = ResNetModel.from_pretrained(NETWORK).eval()
    bank = coreset(torch.cat([features_of(network, x, size).flatten(0, 1) for x in good]))

    def maps_of(images: list[np.ndarray]) -> tuple[np.ndarray, list[np.ndarray]]:
        grids = [torch.cdist(features_of(network, x, size), bank).amin(-1).numpy() for x in images]
        maps = [
            defects.stretched(gaussian_filter(grid, 0.5), *image.shape[:2])
            for grid, image in zip(grids, images, strict=True)
        ]
        return np.max(grids, (1, 2)), maps

    scores = np.sort(maps_of(unseen)[0])
    threshold = scores[-math.floor((len(scores) + 1) * defects.RATE)]
    return {name: defects.measure(maps_of, split, threshold) for name, split in splits.items()}
