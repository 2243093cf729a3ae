"""Greedy pre-training of one stage's encoder by PSD or DPSD."""

import dataclasses
import math
from collections.abc import Callable

import numpy as np

from keras_contrast import _checks
from keras_contrast._types import Array
from keras_contrast.data import extract_patches
from keras_contrast.layers._encoder import Encoder
from keras_contrast.models import DPSD
from keras_contrast.training._checkpoints import Checkpoints
from keras_contrast.training._feeds import ArrayFeed, LabelledData
from keras_contrast.training._notation import StageProtocol
from keras_contrast.training._phases import cosine_adam, remaining_epochs, run_phase

_PATCHES_PER_IMAGE = 8
_CONVOLUTIONAL_POSITIONS = 10
_PATCHES_PER_REGION = 8
# Convolutional codes share each pixel among many positions, which makes them this much smaller.
_CONVOLUTIONAL_GAIN = 8.0
_INITIAL_GAIN = 0.1


@dataclasses.dataclass(frozen=True, kw_only=True)
class Pretraining:
    """How `fit_protocol` pre-trains a stage.

    Attributes:
        patches: How many patches to learn from. Convolutional pre-training takes an eighth as
            many regions, each 9 pixels wider than the kernel: the paper's 16×16 for 7×7.
        epochs: Passes over them.
        batch_size: Patches in a step; an eighth of it for regions.
        learning_rate: The peak of Adam's cosine schedule.
        l1: DPSD's sparsity penalty, in units of the root mean square of the stage's input.
        discriminative_weight: The weight of the label term, in units of its mean square.
        classifier_input: `"signed"`, as in the paper, or `"magnitude"`; see `DPSD`.
        max_iterations: FISTA iterations in each step.
    """

    patches: int = 20_000
    epochs: int = 4
    batch_size: int = 128
    learning_rate: float = 0.01
    l1: float = 1.0
    discriminative_weight: float = 1.0
    classifier_input: str = "signed"
    max_iterations: int = 30

    def __post_init__(self) -> None:
        for name in ("patches", "epochs", "batch_size", "max_iterations"):
            _checks.integer(name, getattr(self, name))
        for name in ("l1", "discriminative_weight"):
            _checks.number(name, getattr(self, name))
        _checks.positive("learning_rate", self.learning_rate)
        _checks.choice("classifier_input", self.classifier_input, ("signed", "magnitude"))


def _draw_patches(
    data: LabelledData, below: Callable[[Array], Array], size: int, count: int, seed: int | None
) -> tuple[Array, Array]:
    random = np.random.default_rng(seed)
    images, labels = data.sample(math.ceil(count / _PATCHES_PER_IMAGE), random)
    patches, patch_labels = [], []
    for first in range(0, len(images), data.batch_size):
        maps = below(images[first : first + data.batch_size])
        share = math.ceil(count * len(maps) / len(images))
        cut, origins = extract_patches(
            maps,
            min(size, *maps.shape[1:3]),
            share,
            int(random.integers(2**31)),
            return_indices=True,
        )
        patches.append(cut)
        patch_labels.append(labels[first + origins])
    return np.concatenate(patches)[:count], np.concatenate(patch_labels)[:count]


def pretrain(
    phase: str,
    encoder: Encoder,
    below: Callable[[Array], Array],
    data: LabelledData,
    protocol: StageProtocol,
    settings: Pretraining,
    checkpoints: Checkpoints,
    verbose: int,
) -> None:
    """Train `encoder` on patches of `below(images)`, which has its channels last."""
    assert encoder.kernel_size
    size, count, batch_size = max(encoder.kernel_size), settings.patches, settings.batch_size
    if protocol.convolutional:
        size += _CONVOLUTIONAL_POSITIONS - 1
        count, batch_size = (math.ceil(n / _PATCHES_PER_REGION) for n in (count, batch_size))
    x, y = _draw_patches(data, below, size, count, data.seed)
    if not protocol.convolutional:
        x = x[:, : encoder.kernel_size[0], : encoder.kernel_size[1]]
    # A stream that shuffles gives other patches after a restart.
    scale = checkpoints.settle(f"{phase}_scale", float(np.sqrt(np.mean(np.square(x)))) or 1.0)
    # Codes of about unit size suit the encoder's initial threshold and the learning rate.
    gain = _CONVOLUTIONAL_GAIN if protocol.convolutional else 1.0
    x = x * np.float32(gain / scale)

    # The stage's own padding, strides and layout have no place in DPSD, so a twin is trained.
    plain = {"padding": "valid", "strides": 1, "data_format": "channels_last", "trainable": True}
    slowed = {"kernel_multiplier": encoder.kernel_multiplier / gain}
    twin = type(encoder).from_config({**encoder.get_config(), **plain, **slowed})
    model = DPSD(
        twin,
        data.num_classes if protocol.discriminative else None,
        l1=settings.l1 * gain,
        discriminative_weight=settings.discriminative_weight * gain**2,
        classifier_input=settings.classifier_input,
        max_iterations=settings.max_iterations,
        seed=data.seed,
    )
    model.build((None, *x.shape[1:]))
    twin.set_weights(encoder.get_weights())
    # Whatever noise a filter starts with stays in the directions that the data hardly has.
    twin.set_kernel(twin.kernel * _INITIAL_GAIN)
    feed = ArrayFeed(x, y if protocol.discriminative else None, batch_size, data.seed)
    model.compile(cosine_adam(settings.learning_rate, settings.epochs * len(feed)))
    if epochs := remaining_epochs(phase, model, settings.epochs, checkpoints):
        run_phase(phase, model, feed, epochs, checkpoints, verbose=verbose)
    encoder.set_weights(twin.get_weights())
    encoder.set_kernel(encoder.kernel / scale)
