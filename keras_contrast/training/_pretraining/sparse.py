"""Greedy pre-training of one encoder by PSD or DPSD."""

import dataclasses
import math

import numpy as np

from keras_contrast import _batches, _checks
from keras_contrast._types import Array, Config
from keras_contrast.layers import TanhEncoder
from keras_contrast.layers.encoder import Encoder
from keras_contrast.models import DPSD
from keras_contrast.training._checkpoints import Checkpoints
from keras_contrast.training._feeds import ArrayFeed
from keras_contrast.training._phases import cosine_adam, remaining_epochs, run_phase
from keras_contrast.training._pretraining.inputs import LayerInputs

_CONVOLUTIONAL_POSITIONS = 10
_PATCHES_PER_REGION = 8
# Convolutional codes share each pixel among many positions, which makes them this much smaller.
_CONVOLUTIONAL_GAIN = 8.0
_INITIAL_GAIN = 0.1
_PATCH_SPARSITY, _CONVOLUTIONAL_SPARSITY = 0.85, 0.9
# A cross-entropy is a few units, while a sample's energy grows with its number of values.
_LABEL_WEIGHT_PER_VALUE = 0.03
# The label term's weight on each code, times the square of the classifier's multiplier.
_LABEL_STIFFNESS = 0.1
_PLAIN = {"padding": "valid", "strides": 1, "dilation_rate": 1, "data_format": "channels_last"}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Pretraining:
    """How `fit_protocol` pre-trains a stage.

    The stage learns from its input without the mean of each channel, and at unit variance.
    Convolutional codes are small, so their regions are then scaled up by 8, along with `l1`.

    Attributes:
        patches: How many patches to learn from. Convolutional pre-training takes an eighth as
            many regions, each 9 pixels wider than the kernel: the paper's 16×16 for 7×7.
        epochs: Passes over them.
        batch_size: Patches in a step; an eighth of it for regions.
        learning_rate: The peak of Adam's cosine schedule.
        l1: DPSD's sparsity penalty, in units of the input's standard deviation.
        sparsity: A share of zeros among the codes, towards which training then moves `l1`. With
            neither given it is 0.85, or 0.9 for convolutional pre-training.
        discriminative_weight: The weight of the label term, in units of the input's variance; by
            default 0.03 for each value in a patch or region.
        classifier_input: `"signed"`, as in the paper, or `"magnitude"`; see `DPSD`.
        max_iterations: FISTA iterations in each step.
    """

    patches: int = 20_000
    epochs: int = 4
    batch_size: int = 128
    learning_rate: float = 0.01
    l1: float | None = None
    sparsity: float | None = None
    discriminative_weight: float | None = None
    classifier_input: str = "signed"
    max_iterations: int = 30

    def __post_init__(self) -> None:
        for name in ("patches", "epochs", "batch_size", "max_iterations"):
            _checks.integer(name, getattr(self, name))
        for name in ("l1", "discriminative_weight"):
            if getattr(self, name) is not None:
                _checks.number(name, getattr(self, name))
        if self.sparsity is not None:
            _checks.number("sparsity", self.sparsity, 0, 0.999)
        _checks.positive("learning_rate", self.learning_rate)
        _checks.choice("classifier_input", self.classifier_input, ("signed", "magnitude"))


def _shift_bias(encoder: TanhEncoder, offset: Array) -> None:
    """Make `encoder` respond to `x` as it did to `x + offset`, for an offset by channel."""
    shifts = offset @ _batches.to_numpy(encoder.kernel)
    encoder.bias.assign_add(shifts.reshape(-1, encoder.units).sum(0).astype(encoder.bias.dtype))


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
        axis, (down, across) = _channel_axis(self.encoder), self.encoder.dilation_rate
        if self.convolutional:
            extents = zip(np.delete(inputs.shape, [0, axis]), (down, across), strict=True)
            sides = [math.ceil(side / step) for side, step in extents if side]
            side = min([max(size) + _CONVOLUTIONAL_POSITIONS - 1, *sides])
            size, count = (side, side), math.ceil(count / _PATCHES_PER_REGION)
        window = (size[0] - 1) * down + 1, (size[1] - 1) * across + 1
        patches, labels = inputs.patches(window, count, axis, labelled)
        return patches[:, ::down, ::across], labels

    def _weights(self, x: Array) -> Config:
        """The arguments of `DPSD` that weigh its terms, for input of unit variance."""
        l1, sparsity, weight = (
            self.settings.l1,
            self.settings.sparsity,
            self.settings.discriminative_weight,
        )
        if l1 is None and sparsity is None:
            sparsity = _CONVOLUTIONAL_SPARSITY if self.convolutional else _PATCH_SPARSITY
        weight = _LABEL_WEIGHT_PER_VALUE * x[0].size if weight is None else weight
        window = self.encoder.kernel_size if self.convolutional else None
        positions = np.prod(np.subtract(x.shape[1:3], window) + 1) if window else 1
        # A classifier that grew at the full rate would stall the search for the codes.
        stiffness = weight * self._gain**2 / (_LABEL_STIFFNESS * positions)
        return {
            "l1": 1.0 if l1 is None else float(l1),
            "sparsity": sparsity and float(sparsity),
            "discriminative_weight": float(weight),
            "classifier_multiplier": 1 / math.sqrt(max(1.0, stiffness)),
        }

    @property
    def _gain(self) -> float:
        """Codes of about unit size suit the encoder's initial threshold and the learning rate."""
        return _CONVOLUTIONAL_GAIN if self.convolutional else 1.0

    def learn(self, phase: str, x: Array, y: Array | None, classes: int | None) -> None:
        """Train on what `draw` gave, going on from any earlier phase."""
        encoder, settings, gain = self.encoder, self.settings, self._gain
        # A restart may draw other patches, so what these ones decide is kept.
        settle = self.checkpoints.settle
        weights = settle(f"{phase}_weights", self._weights(x))
        # Left in, a constant takes up many atoms, and sets a scale at which the rest never fire.
        means = x.reshape(-1, x.shape[-1]).mean(0, dtype="float64")
        mean = np.full(len(means), settle(f"{phase}_mean", means.tolist()), "float32")
        x, batch_size = x - mean, settings.batch_size
        if self.convolutional:
            batch_size = math.ceil(batch_size / _PATCHES_PER_REGION)
        scale = settle(f"{phase}_scale", float(np.sqrt(np.mean(x * x))) or 1.0)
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
            l1=weights["l1"] * gain,
            sparsity=weights.get("sparsity"),
            discriminative_weight=weights["discriminative_weight"] * gain**2,
            classifier_multiplier=weights["classifier_multiplier"],
            classifier_input=settings.classifier_input,
            max_iterations=settings.max_iterations,
            dictionary=self.atoms,
            seed=self.seed,
            dtype=encoder.variable_dtype,
        )
        model.build((None, *x.shape[1:]))
        if isinstance(encoder, TanhEncoder) and self.atoms is not None:
            _shift_bias(encoder, mean)
        twin.set_weights(encoder.get_weights())
        # Whatever noise a filter starts with stays in the directions that the data hardly has.
        twin.set_kernel(twin.kernel * (_INITIAL_GAIN if self.atoms is None else scale))
        feed = ArrayFeed(x, y if classes else None, batch_size, self.seed)
        model.compile(cosine_adam(settings.learning_rate, settings.epochs * len(feed)))
        if epochs := remaining_epochs(phase, model, settings.epochs, self.checkpoints):
            run_phase(phase, model, feed, epochs, self.checkpoints, verbose=self.verbose)
        encoder.set_weights(twin.get_weights())
        encoder.set_kernel(encoder.kernel / scale)
        # An encoder without a bias gets one from the mean, which `abs` needs to keep a sign.
        if isinstance(encoder, TanhEncoder):
            _shift_bias(encoder, -mean)
        self.atoms = model.dictionary


def _channel_axis(encoder: Encoder) -> int:
    return 1 if encoder.kernel_size and encoder.data_format == "channels_first" else -1
