"""Letting the labels choose among feature networks."""

import math
import statistics
from collections.abc import Mapping
from typing import Any, NamedTuple

import keras
import numpy as np

from keras_contrast import _batches, _checks, _internals
from keras_contrast._labels import flat_labels
from keras_contrast._types import Array
from keras_contrast.layers import InvariantProjection
from keras_contrast.layers.pixels import PixelReader, PixelScale
from keras_contrast.models.features import Functional
from keras_contrast.training._ridge.classifier import RIDGES, balanced_sample, clearly_helps
from keras_contrast.training._ridge.copies import copy_groups
from keras_contrast.training._ridge.specimens import named_specimens
from keras_contrast.training._ridge.trial import Trial
from keras_contrast.training._structure import expected_shape, inference

_MOST_IMAGES, _MEASURED, _BATCH, _RESAMPLES = 3000, 256, 16, 1000
_IMAGES_FOR_SPREAD, _LEAST_VARIATION = 500, 0.01
# In standard errors.
_MARGIN = 0.5
Names = tuple[str, ...]


class FeatureChoice(NamedTuple):
    """What `choose_features` found.

    Attributes:
        network: The chosen network, or all of them joined.
        names: The names of the networks in it.
        accuracies: The leave-one-out accuracy of each candidate, by its names; NaN if a class has
            only one distinct image.
        optimism: By how much choosing the features and the penalty flatters such an accuracy.
            Subtract it from the best of those that `fit_ridge_classifier` returns.
    """

    network: keras.Model
    names: Names
    accuracies: dict[Names, float]
    optimism: float


def spread(features: Array) -> float:
    """Divided by this, the features of different networks count about equally.

    At equal lengths, a network with a few strong directions drowns one with many weak ones, whose
    images are all about equally alike. This lies halfway to an equal variation in likeness.
    """
    rows = features[:: math.ceil(len(features) / _IMAGES_FOR_SPREAD)].astype("float64")
    rows -= rows.mean(0)
    products = rows @ rows.T
    length = products.diagonal().mean() or 1.0
    variation = max(products[np.triu_indices(len(rows), 1)].std(), _LEAST_VARIATION * length)
    return float((length * variation) ** 0.25)


def _winner(losses: Array, shares: Array) -> int:
    """The best of the candidates that clearly beat the last, which joins the others, or else it."""
    gains = losses[-1] - losses
    means = gains @ shares
    errors = np.sqrt(np.square(gains - means[:, None]) @ np.square(shares))
    clear = means > _MARGIN * errors
    return int(np.where(clear, means, 0).argmax()) if clear.any() else len(losses) - 1


def judged(
    features: Mapping[str, Array],
    labels: Array,
    projections: Mapping[str, InvariantProjection],
    specimens: Array | None = None,
) -> tuple[Names, dict[Names, float], float]:
    """The last three parts of a `FeatureChoice`."""
    weights, classes = np.ones(len(labels)), int(labels.max()) + 1
    parts = {name: x / np.float32(spread(x)) for name, x in features.items()}
    for name, projection in projections.items():
        if clearly_helps(
            projection.restore, parts[name], labels, weights, classes, RIDGES, specimens
        ):
            parts[name] = projection.restore(parts[name])
    candidates: dict[Names, Array] = {(name,): x for name, x in parts.items()}
    candidates[tuple(parts)] = joined = np.concatenate(list(parts.values()), 1)
    groups = copy_groups(joined, labels, np.arange(len(labels)), weights > 0, specimens)
    trials = [Trial(x, labels, weights, classes, RIDGES, groups) for x in candidates.values()]
    if trials[0].alone.all():
        return tuple(parts), dict.fromkeys(candidates, math.nan), 0.0
    fits = [trial.fits() for trial in trials]
    hits = np.array([[fit.hits for fit in each] for each in fits], float)
    losses = np.array([[fit.losses for fit in each] for each in fits]).mean(1)
    shares = trials[0].judged / trials[0].judged.sum()
    names = list(candidates)[_winner(losses, shares)]
    if trials[0].alone.any():
        return names, dict.fromkeys(candidates, math.nan), 0.0

    def unflattered(counts: Array) -> float:
        """Chooses on a resample of the images, and scores on those that it lacks."""
        drawn, others = (part / part.sum() for part in (shares * counts, shares * (counts == 0)))
        rows = hits[_winner(losses, drawn)]
        return float(rows[(rows @ drawn).argmax()] @ others)

    resamples = np.random.default_rng(0).poisson(size=(_RESAMPLES, len(shares)))
    usable = [counts for counts in resamples if shares @ counts and shares @ (counts == 0)]
    accuracies = dict(zip(candidates, (hits @ shares).max(1).tolist(), strict=True))
    optimism = accuracies[names] - statistics.fmean(map(unflattered, usable))
    return names, accuracies, max(0.0, optimism)


def _features(network: keras.Model, x: Array, rows: Array) -> Array:
    run = inference([network], tuple(x.shape[1:]))
    # A short last batch would compile again.
    batches = np.resize(rows, (math.ceil(len(rows) / _BATCH), _BATCH))
    features = np.concatenate([run(x[batch]) for batch in batches])
    if features.ndim != 2:
        raise _checks.invalid(f"{network.name}'s output shape", features.shape, "(n, features)")
    return features[: len(rows)]


def _knows_scale(layer: keras.Layer) -> bool:
    return isinstance(layer, PixelReader) and layer.knows_scale


def _joined(parts: list[tuple[keras.Model, float]], x: Array, rows: Array) -> keras.Model:
    """Someone else's network would take 8-bit pixels for very bright floats, so these convert."""
    shapes = {expected_shape(network) for network, _ in parts}
    images = keras.Input((len(shapes) == 1 and shapes.pop()) or x.shape[1:])
    scale = PixelScale()
    list(scale.learning_scale([x[rows[:: math.ceil(len(rows) / _MEASURED)]]]))
    pixels = scale(images)
    # In a container of its own, a network may share its name with another.
    branches = [
        keras.Sequential([network, keras.layers.Rescaling(gain)]) for network, gain in parts
    ]
    features = keras.ops.concatenate([branch(pixels) for branch in branches], 1)
    return Functional(images, features, name="chosen_features")


def choose_features(
    networks: Mapping[str, keras.Model], x: Any, y: Any, *, groups: Any = None
) -> FeatureChoice:
    """Find out whether one of some networks, or all of them joined, suits the labels best.

    Each candidate is scored as in `fit_ridge_classifier`, on up to 3,000 of the images. Joined, the
    networks count equally. The join is taken unless a single one is clearly better, and so always
    with one image a class.

    Args:
        networks: Two or more trained models from images to vectors, by name.
        x: An array of images of one size.
        y: Their class numbers.
        groups: Each image's specimen, as in `fit_ridge_classifier`.

    Examples:
        >>> x, y, _ = kc.data.sample_textures(16, per_class=8)
        >>> pools = {"mean": keras.layers.GlobalAvgPool2D(), "peak": keras.layers.GlobalMaxPool2D()}
        >>> choice = choose_features({n: keras.Sequential([p]) for n, p in pools.items()}, x, y)
        >>> list(choice.accuracies)
        [('mean',), ('peak',), ('mean', 'peak')]
    """
    if not isinstance(networks, Mapping) or len(networks) < 2:
        raise _checks.invalid("networks", networks, "a dictionary of two or more models")
    if not _batches.is_array(x):
        raise _checks.invalid("x", type(x).__name__, "an array of images")
    labels = flat_labels(_batches.to_numpy(y), "y")
    if len(labels) != len(x) or labels.dtype.kind != "i" or not 0 <= labels.min() < labels.max():
        raise _checks.invalid("y", labels[:5], f"{len(x)} class numbers, of two or more classes")
    x, rows = _batches.to_numpy(x), balanced_sample(labels, np.ones(len(labels)), _MOST_IMAGES)
    specimens = named_specimens(groups, len(labels))
    specimens = None if specimens is None else specimens[rows]
    features = {name: _features(network, x, rows) for name, network in networks.items()}
    projections = {
        name: layer
        for name, network in networks.items()
        for layer in _internals.parts(network)
        if isinstance(layer, InvariantProjection) and layer.size <= features[name].shape[1]
    }
    names, accuracies, optimism = judged(features, labels[rows], projections, specimens)
    chosen = networks[names[0]]
    if len(names) > 1 or not any(map(_knows_scale, _internals.parts(chosen))):
        # The classifier can undo the damping of the first features alone.
        order = sorted(names, key=lambda name: name not in projections)
        chosen = _joined([(networks[name], 1 / spread(features[name])) for name in order], x, rows)
    return FeatureChoice(chosen, names, accuracies, optimism)
