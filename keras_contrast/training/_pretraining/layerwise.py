"""Pre-training a model's layers one after another, from the bottom up."""

import dataclasses
import functools
import math
import os
from typing import Any

import keras
import numpy as np

from keras_contrast import _checks, layers
from keras_contrast._batches.kmeans import spherical_kmeans, unit_rows
from keras_contrast._fingerprint import describe
from keras_contrast._internals import parts
from keras_contrast._labels import UNLABELLED
from keras_contrast._types import Array, Config
from keras_contrast.layers.encoder import Encoder
from keras_contrast.models import ContrastiveNoise
from keras_contrast.training import _migration
from keras_contrast.training._checkpoints import Checkpoints
from keras_contrast.training._feeds import ArrayFeed
from keras_contrast.training._phases import announce, cosine_adam, remaining_epochs, run_phase
from keras_contrast.training._pretraining.adapting import adapt, is_adaptable
from keras_contrast.training._pretraining.clustering import (
    whitening_matrix,
    with_contrast,
    without_means,
)
from keras_contrast.training._pretraining.inputs import LayerInputs
from keras_contrast.training._pretraining.pool import ImagePool, is_files
from keras_contrast.training._pretraining.scale import forget_scales, remember_scale
from keras_contrast.training._pretraining.sparse import Pretraining, SparseLearner
from keras_contrast.training._structure import (
    Place,
    check_nothing_is_frozen,
    expected_shape,
    opened,
    places,
    sequential,
)

_METHODS = ("psd", "dpsd", "contrastive", "kmeans", "random")
_PATCHES_PER_UNIT, _FEWEST_PATCHES = 40, 40_000
_ACTIVE_CODES, _FISTA_ITERATIONS = 10, 10
_KMEANS_ROUNDS_PER_EPOCH = 4
_WHITENING_RIDGE = 0.1
_CONTRASTIVE_BATCH, _CONTRASTIVE_RATE, _CONTRASTIVE_PASSES_PER_EPOCH = 500, 0.03, 4
_CONTRASTIVE_VARIANCE = 0.9
_MEASURED_PATCHES = 5000


@dataclasses.dataclass
class Pretrainer:
    pool: ImagePool
    checkpoints: Checkpoints
    seed: int | None
    verbose: int

    def inputs(self, place: Place) -> LayerInputs:
        return LayerInputs(place, self.pool, self.seed, self.verbose)

    def train(
        self,
        phase: str,
        place: Place,
        method: str,
        settings: Pretraining,
        *,
        classes: int | None = None,
        convolutional: bool = False,
    ) -> None:
        """Train an encoder by any method. `"dpsd"` needs the number of `classes`."""
        encoder, inputs = place.layer, self.inputs(place)
        announce(f"Pre-training {encoder.name}", self.verbose)
        # With labels for only some images, the codes first learn from all of them.
        rounds = {phase: classes}
        if classes and (self.pool.labels == UNLABELLED).any():
            rounds = {f"{phase}_unlabelled": None, **rounds}
        learner = SparseLearner(
            encoder, settings, convolutional, self.checkpoints, self.seed, self.verbose
        )
        # Atoms come from whitened patches, which convolutional codes do not have.
        is_linear = isinstance(encoder, layers.LinearEncoder) and not convolutional
        from_atoms = method not in ("psd", "dpsd") or is_linear
        if self.checkpoints.settle(f"{phase}_from_atoms", from_atoms):
            self._find_atoms(place, inputs, method, learner, rounds)
            return
        for name, count in rounds.items():
            learner.learn(name, *learner.draw(inputs, labelled=bool(count)), count)

    def _find_atoms(
        self,
        place: Place,
        inputs: LayerInputs,
        method: str,
        learner: SparseLearner,
        rounds: dict[str, int | None],
    ) -> None:
        """Set the filters from the atoms of whitened patches; others would make poor filters."""
        encoder, epochs, matrix = place.layer, learner.settings.epochs, None
        support = _support(encoder)
        coder = dataclasses.replace(learner, encoder=_predictor(support, self.seed))
        for phase, classes in rounds.items():
            patches, y = learner.draw(inputs, labelled=bool(classes))
            rows = patches.reshape(len(patches), -1)
            if matrix is None and not _has_white_patches(place):
                matrix = _whitening(rows, encoder)
            white = rows if matrix is None else rows @ matrix
            if method in ("psd", "dpsd"):
                coder.learn(phase, white, y, classes)
                atoms = coder.atoms
            elif method == "contrastive":
                atoms = _dealt(
                    self._contrast(phase, with_contrast(white), encoder.units, epochs), support
                )
            elif method == "kmeans":
                steps = _KMEANS_ROUNDS_PER_EPOCH * epochs
                atoms = spherical_kmeans(with_contrast(white), encoder.units, steps, True, support)
            else:
                atoms = np.random.default_rng(self.seed).normal(size=support.shape)
        filters = unit_rows(np.asarray(atoms) * support)
        if matrix is not None:
            filters = _without_brightness(filters @ matrix.T, support)
        _set_filters(encoder, filters.T, rows)

    def _contrast(self, phase: str, x: Array, units: int, epochs: int) -> Array:
        # Whitened, the faintest directions would give noise away, and take up the units.
        variances = np.linalg.eigvalsh(np.atleast_2d(np.cov(x.T)))[::-1]
        strong = np.searchsorted(variances.cumsum(), _CONTRASTIVE_VARIANCE * variances.sum()) + 1
        components = int(self.checkpoints.settle(f"{phase}_components", int(strong)))
        whitening = layers.Whitening(components, dtype="float32")
        whitening.adapt(x)
        model = ContrastiveNoise(
            units, "squared_threshold", whitening=whitening, seed=self.seed, dtype="float32"
        )
        model.build(x.shape)
        feed = ArrayFeed(x, None, _CONTRASTIVE_BATCH, self.seed)
        epochs *= _CONTRASTIVE_PASSES_PER_EPOCH
        model.compile(cosine_adam(_CONTRASTIVE_RATE, epochs * len(feed)))
        if remaining := remaining_epochs(phase, model, epochs, self.checkpoints):
            run_phase(phase, model, feed, remaining, self.checkpoints, verbose=self.verbose)
        return model.features


def _support(encoder: Encoder) -> Array:
    """`(units, values)`: which values of a flattened patch each unit is connected to."""
    return np.tile(encoder.connection_table.T, math.prod(encoder.kernel_size or ()))


def _predictor(support: Array, seed: int | None) -> Encoder:
    """The encoder that gives DPSD its starting codes, where only the atoms are wanted."""
    table = None if support.all() else support.T
    encoder = layers.LISTAEncoder(
        len(support), steps=0, connections=table, seed=seed, dtype="float32"
    )
    encoder.build((None, support.shape[1]))
    return encoder


def _dealt(atoms: Array, support: Array) -> Array:
    """The atoms in the order that leaves the most of them within the units' connections."""
    from scipy.optimize import linear_sum_assignment

    if support.all():
        return atoms
    return atoms[linear_sum_assignment(support @ np.square(unit_rows(atoms)).T, maximize=True)[1]]


def _has_white_patches(place: Place) -> bool:
    """Whether an encoder sees one position of a whitening layer; neighbours are not white."""
    if not place.below or place.layer.kernel_size not in (None, (1, 1)):
        return False
    *_, source = places(place.below[-1])
    return isinstance(source.layer, layers.PatchWhitening | layers.Whitening)


def _whitening(rows: Array, encoder: Encoder) -> Array:
    """The matrix that removes a patch's mean and whitens the rest.

    Under a connection table it treats each channel alone, so that a filter needs no channel that
    its atom lacks.
    """
    size, channels = rows.shape[1], len(encoder.connection_table)
    channel = np.arange(size) % channels
    mixed = (channel[:, None] == channel) | encoder.connection_table.all()
    averaged = mixed | (size == channels)
    centring = (np.eye(size) - (size > 1) * averaged / averaged.sum(0)).astype("float32")
    centred = without_means(rows, f"The input of {encoder.name}")
    centred = centred if averaged.all() else rows @ centring
    return centring @ whitening_matrix(centred, _WHITENING_RIDGE, mixed)


def _without_brightness(filters: Array, support: Array) -> Array:
    """Rows that sum to zero within their `support`, unless that is a single value."""
    filters, sizes = filters * support, support.sum(1, keepdims=True)
    return filters - support * (sizes > 1) * filters.sum(1, keepdims=True) / sizes


def _set_filters(encoder: Encoder, filters: Array, rows: Array) -> None:
    """Make the columns of `filters` the kernel, with responses to `rows` of unit size."""
    responses = rows[:_MEASURED_PATCHES] @ filters
    if not (size := np.sqrt(np.mean(np.square(responses)))):
        raise ValueError(f"The input of {encoder.name} must vary. Received: flat patches only")
    encoder.set_kernel(filters.reshape(encoder.kernel.shape) / size)


def _learners(model: keras.Model) -> list[Place]:
    """Each layer that learns, at its first use."""
    found: dict[int, Place] = {}
    for place in places(model):
        layer = place.layer
        if not (isinstance(layer, keras.layers.Layer) and layer.trainable):
            continue
        if isinstance(layer, Encoder):
            check_nothing_is_frozen(layer)
        if isinstance(layer, Encoder) or is_adaptable(layer):
            found.setdefault(id(layer), place)
        elif any(
            isinstance(p, Encoder | layers.UnrolledLISTA) and p.trainable for p in parts(layer)
        ):
            raise ValueError(
                f"`pretrain` cannot train {layer.name}, a {type(layer).__name__}. It trains a "
                "LinearEncoder, LISTAEncoder or TanhEncoder that stands directly in a model or a "
                "Stage. Set trainable=False to pass over the layer."
            )
    if not any(isinstance(place.layer, Encoder) for place in found.values()):
        raise ValueError(
            "`model` must hold a trainable LinearEncoder, LISTAEncoder or TanhEncoder. "
            f"Received: {model.name}, which has none"
        )
    return list(found.values())


def _refuse_rescaling(model: keras.Model) -> None:
    first = next(places(model)).layer
    if isinstance(first, keras.layers.Rescaling) and np.max(first.scale) <= 1 / 127:
        raise ValueError(
            f"Files load as floats in [0, 1], but {first.name} expects pixels up to 255. Pass "
            "such pixels as an array or a data set, or pre-train the layers after it."
        )


def _settings(encoder: Encoder, given: Config) -> Pretraining:
    size = math.prod(encoder.kernel.shape[:-1])
    defaults: Config = {"patches": max(_FEWEST_PATCHES, _PATCHES_PER_UNIT * encoder.units)}
    # Each step has a cost that grows with the units alone, which a larger batch spreads.
    defaults |= {"batch_size": min(max(128, encoder.units // 2), 512)}
    defaults |= {"max_iterations": _FISTA_ITERATIONS}
    if "l1" not in given:
        active = min(_ACTIVE_CODES, size / 4, encoder.units / 4)
        defaults["sparsity"] = min(1 - active / encoder.units, 0.999)
    return Pretraining(**{**defaults, **given}, classifier_input="magnitude")


def pretrain(
    model: keras.Model,
    x: Any,
    y: Any = None,
    *,
    method: str | None = None,
    patches: int | None = None,
    epochs: int = 2,
    sparsity: float | None = None,
    l1: float | None = None,
    checkpoint_dir: str | os.PathLike[str] | None = None,
    seed: int | None = 0,
    verbose: int = 1,
) -> dict[str, dict[str, list[float]]]:
    """Train each encoder of a model, in place and from the bottom up, on what lies below it.

    On the way it adapts the package's whitening and normalising layers, and Keras's
    `Normalization` and `BatchNormalization`. Other layers, and any with `trainable=False`, stay
    as they are. An encoder's patches are spread evenly over all the images. The layers that only
    measure means and covariances do so on a random 2,000 to 4,000, or fewer if they are large.

    Args:
        model: A `Sequential`, a functional model or a `Recognizer`, with one input and at least
            one `LinearEncoder`, `LISTAEncoder` or `TanhEncoder`.
        x: An array of images, a list of images of mixed sizes, a data set of batches, or a folder
            or list of files. Arrays reach the model as they are; files load as floats in [0, 1].
            Afterwards the model converts integer pixels to that scale, and refuses floats on
            another. A stream without a length is read for at most 200,000 images. A generator can
            be read only once, so an even sample of 256 MB stands for it.
        y: Class numbers for `"dpsd"`, with −1 for an unlabelled image. A data set holds its own.
        method: `"psd"` learns sparse codes, and `"dpsd"` then adds the label term.
            `"contrastive"` tells patches from noise, and `"kmeans"` clusters them. `"random"`
            learns no filters but adapts all else, as a control. The default is `"psd"`, or
            `"kmeans"` if all encoders are oriented, whose few filters it learns as well and sooner.
        patches: How many patches each encoder learns from; by default 40 for each unit, and at
            least 40,000.
        epochs: Passes over them. `"contrastive"` and `"kmeans"` make four quick ones for each.
        sparsity: The share of zero codes to aim at; by default about ten codes are active.
        l1: A fixed penalty instead, in units of the standard deviation of each encoder's input.
        checkpoint_dir: Where to save every finished layer and epoch. The same call then resumes
            there, and one with other settings or data is refused. The initial weights are not
            compared: all of the model's are restored from the directory.
        seed: Seeds the sample and the learning.
        verbose: As in `fit`.

    Returns:
        The logs of each epoch, under `"pretraining_1"` for the first encoder, and so on.

    Examples:
        >>> x, _, _ = kc.data.sample_textures(16, per_class=8)
        >>> model = keras.Sequential([kc.layers.PatchWhitening(5), kc.layers.LinearEncoder(8)])
        >>> _ = pretrain(model, x, method="kmeans", verbose=0)
        >>> round(float(model.predict_on_batch(x).std()), 1)
        1.0
    """
    is_free = method is None and l1 is None and sparsity is None
    method = _checks.choice("method", "psd" if method is None else method, _METHODS)
    options = {"patches": patches, "epochs": epochs, "sparsity": sparsity, "l1": l1}
    given: Config = {name: value for name, value in options.items() if value is not None}
    Pretraining(**given)
    for name in ("l1", "sparsity"):
        if name in given and method not in ("psd", "dpsd"):
            raise _checks.invalid(name, given[name], f"None, as {method!r} has no sparse codes")
    if l1 is not None and sparsity is not None:
        raise _checks.invalid("l1", l1, "None if `sparsity` is given")
    pool = ImagePool.of(x, y, seed, expected_shape(model), with_labels=method == "dpsd")
    if method == "dpsd" and len(set(pool.labels) - {UNLABELLED}) < 2:
        raise ValueError("method='dpsd' needs labels of two or more classes, in `y` or a data set.")
    if y is not None and method != "dpsd":
        raise _checks.invalid("method", method, "'dpsd' to use the labels in `y`")
    graph = opened(model, pool.shape)
    learners, whole = _learners(graph), sequential([model], pool.shape)
    encoder_types = {type(place.layer) for place in learners if isinstance(place.layer, Encoder)}
    if is_free and encoder_types == {layers.OrientedEncoder}:
        method = "kmeans"
    if is_files(x):
        _refuse_rescaling(graph)

    def description() -> Config:
        run = {**given, "method": method, "seed": seed, "model": model}
        return {**describe(run, adapted=False), "x": pool.contents()}

    migrate = functools.partial(_migration.of_pretrain, pool=pool, x=x, learners=learners)
    checkpoints = Checkpoints(checkpoint_dir, description, migrate)
    # The whole model is saved at the start, and after each layer.
    if not (saves := checkpoints.restore("layers", whole)):
        checkpoints.save("layers", whole, {})
    classes = int(pool.labels.max()) + 1 if method == "dpsd" else None
    trainer, encoders = Pretrainer(pool, checkpoints, seed, verbose), 0
    for index, place in enumerate(learners, 1):
        forget_scales(graph)
        encoders += isinstance(place.layer, Encoder)
        if index < saves:
            continue
        if isinstance(place.layer, Encoder):
            settings = _settings(place.layer, given)
            trainer.train(f"pretraining_{encoders}", place, method, settings, classes=classes)
        else:
            announce(f"Adapting {place.layer.name}", verbose)
            adapt(place.layer, trainer.inputs(place))
        checkpoints.save("layers", whole, {})
    forget_scales(graph)
    remember_scale(graph, pool)
    # The scale and Keras's `Normalization` are compiled into these as constants.
    model.train_function = model.test_function = model.predict_function = None
    return checkpoints.histories()
