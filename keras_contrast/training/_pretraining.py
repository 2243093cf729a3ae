"""Greedy pre-training of one encoder by PSD or DPSD."""

import dataclasses
import math

import numpy as np

from keras_contrast import _checks
from keras_contrast._types import Array
from keras_contrast.layers._encoder import Encoder
from keras_contrast.models import DPSD
from keras_contrast.training._checkpoints import Checkpoints
from keras_contrast.training._feeds import ArrayFeed
from keras_contrast.training._inputs import LayerInputs
from keras_contrast.training._phases import cosine_adam, remaining_epochs, run_phase

_CONVOLUTIONAL_POSITIONS = 10
_PATCHES_PER_REGION = 8
# Convolutional codes share each pixel among many positions, which makes them this much smaller.
_CONVOLUTIONAL_GAIN = 8.0
_INITIAL_GAIN = 0.1
_PLAIN = {"padding": "valid", "strides": 1, "data_format": "channels_last"}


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
        sparsity: A share of zeros among the codes, towards which training then moves `l1`.
        discriminative_weight: The weight of the label term, in units of its mean square.
        classifier_input: `"signed"`, as in the paper, or `"magnitude"`; see `DPSD`.
        max_iterations: FISTA iterations in each step.
    """

    patches: int = 20_000
    epochs: int = 4
    batch_size: int = 128
    learning_rate: float = 0.01
    l1: float = 1.0
    sparsity: float | None = None
    discriminative_weight: float = 1.0
    classifier_input: str = "signed"
    max_iterations: int = 30

    def __post_init__(self) -> None:
        for name in ("patches", "epochs", "batch_size", "max_iterations"):
            _checks.integer(name, getattr(self, name))
        for name in ("l1", "discriminative_weight"):
            _checks.number(name, getattr(self, name))
        if self.sparsity is not None:
            _checks.number("sparsity", self.sparsity, 0, 0.999)
        _checks.positive("learning_rate", self.learning_rate)
        _checks.choice("classifier_input", self.classifier_input, ("signed", "magnitude"))


@dataclasses.dataclass
class SparseLearner:
    """Trains one encoder through `DPSD`, in phases that can be resumed."""

    encoder: Encoder
    settings: Pretraining
    convolutional: bool
    checkpoints: Checkpoints
    seed: int | None
    verbose: int
    atoms: Array | None = None

    def draw(self, inputs: LayerInputs, labelled: bool) -> tuple[Array, Array]:
        """Patches or regions of the encoder's input, and their labels."""
        size, count = self.encoder.kernel_size or (1, 1), self.settings.patches
        axis = channel_axis(self.encoder)
        if self.convolutional:
            sides = [side for side in np.delete(inputs.shape, [0, axis]) if side]
            side = min([max(size) + _CONVOLUTIONAL_POSITIONS - 1, *sides])
            size, count = (side, side), math.ceil(count / _PATCHES_PER_REGION)
        return inputs.windows(size, count, axis, labelled)

    def learn(self, phase: str, x: Array, y: Array | None, classes: int | None) -> None:
        """Train on what `draw` gave, going on from any earlier phase."""
        encoder, settings, batch_size = self.encoder, self.settings, self.settings.batch_size
        if self.convolutional:
            batch_size = math.ceil(batch_size / _PATCHES_PER_REGION)
        # A stream that shuffles gives other patches after a restart.
        scale = self.checkpoints.settle(f"{phase}_scale", float(np.sqrt(np.mean(x * x))) or 1.0)
        # Codes of about unit size suit the encoder's initial threshold and the learning rate.
        gain = _CONVOLUTIONAL_GAIN if self.convolutional else 1.0
        x = x * np.float32(gain / scale)

        # The stage's own padding, strides and layout have no place in DPSD, so a twin is trained.
        own = {
            "kernel_multiplier": encoder.kernel_multiplier / gain,
            "dtype": encoder.variable_dtype,
        }
        twin = type(encoder).from_config({**encoder.get_config(), **_PLAIN, **own})
        model = DPSD(
            twin,
            classes,
            l1=settings.l1 * gain,
            sparsity=settings.sparsity,
            discriminative_weight=settings.discriminative_weight * gain**2,
            classifier_input=settings.classifier_input,
            max_iterations=settings.max_iterations,
            dictionary=self.atoms,
            seed=self.seed,
            dtype=encoder.variable_dtype,
        )
        model.build((None, *x.shape[1:]))
        twin.set_weights(encoder.get_weights())
        # Whatever noise a filter starts with stays in the directions that the data hardly has.
        twin.set_kernel(twin.kernel * (_INITIAL_GAIN if self.atoms is None else scale))
        feed = ArrayFeed(x, y, batch_size, self.seed)
        model.compile(cosine_adam(settings.learning_rate, settings.epochs * len(feed)))
        if epochs := remaining_epochs(phase, model, settings.epochs, self.checkpoints):
            run_phase(phase, model, feed, epochs, self.checkpoints, verbose=self.verbose)
        encoder.set_weights(twin.get_weights())
        encoder.set_kernel(encoder.kernel / scale)
        self.atoms = model.dictionary


def channel_axis(encoder: Encoder) -> int:
    return 1 if encoder.kernel_size and encoder.data_format == "channels_first" else -1
