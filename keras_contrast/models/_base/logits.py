"""Making Keras's losses and metrics, which expect probabilities, read logits rightly."""

import functools
import inspect
from types import ModuleType
from typing import Any

import keras
import numpy as np
from keras import losses, metrics

from keras_contrast import _internals
from keras_contrast._saving import deserialized, serializable, serialized
from keras_contrast._types import Config, Tensor

BINARY_CROSSENTROPIES = (losses.BinaryCrossentropy, losses.BinaryFocalCrossentropy)
_CROSSENTROPY_LOSSES = (
    *BINARY_CROSSENTROPIES,
    losses.CategoricalCrossentropy,
    losses.CategoricalFocalCrossentropy,
    losses.SparseCategoricalCrossentropy,
)
_PROBABILITY_LOSSES = (
    losses.CategoricalGeneralizedCrossEntropy,
    losses.Dice,
    losses.KLDivergence,
    losses.Tversky,
)
_PROBABILITY_METRICS = (
    metrics.AUC,
    metrics.BinaryAccuracy,
    metrics.BinaryCrossentropy,
    metrics.BinaryIoU,
    metrics.CategoricalCrossentropy,
    metrics.FalseNegatives,
    metrics.FalsePositives,
    metrics.FBetaScore,
    metrics.KLDivergence,
    metrics.Precision,
    metrics.PrecisionAtRecall,
    metrics.Recall,
    metrics.RecallAtPrecision,
    metrics.SensitivityAtSpecificity,
    metrics.SparseCategoricalCrossentropy,
    metrics.SpecificityAtSensitivity,
    metrics.TrueNegatives,
    metrics.TruePositives,
)


@serializable
class SoftmaxLoss(losses.Loss):
    """`loss` of the softmax of the predictions."""

    def __init__(self, loss: losses.Loss) -> None:
        super().__init__(name=loss.name, reduction=loss.reduction)
        self.loss = loss

    def call(self, y: Tensor, logits: Tensor) -> Tensor:
        return self.loss.call(y, keras.ops.softmax(logits))

    def get_config(self) -> Config:
        return {"loss": serialized(self.loss)}

    @classmethod
    def from_config(cls, config: Config) -> "SoftmaxLoss":
        return cls(**deserialized(config, "loss"))


@serializable
class ProbabilityMetric(metrics.Metric):
    """`metric` of the predictions after `activation`."""

    def __init__(self, metric: metrics.Metric, activation: str) -> None:
        super().__init__(name=metric.name)
        self.metric, self.activation = metric, activation
        _internals.copy_direction(metric, self)

    def update_state(self, y: Tensor, logits: Tensor, sample_weight: Tensor = None) -> None:
        probabilities = keras.activations.get(self.activation)(logits)
        self.metric.update_state(y, probabilities, sample_weight=sample_weight)

    def result(self) -> Tensor:
        return self.metric.result()

    def reset_state(self) -> None:
        self.metric.reset_state()

    def get_config(self) -> Config:
        return {"metric": serialized(self.metric), "activation": self.activation}

    @classmethod
    def from_config(cls, config: Config) -> "ProbabilityMetric":
        return cls(**deserialized(config, "metric"))


def _as_object(identifier: Any, module: ModuleType, classes: tuple[type, ...]) -> Any:
    """An instance of one of `classes`, if `identifier` is its name or its function."""
    found = module.get(identifier) if isinstance(identifier, str) else identifier
    if inspect.isfunction(found) and found.__module__.startswith("keras."):
        for kind in classes:
            if kind.__name__.lower() == found.__name__.replace("_", ""):
                return kind(name=found.__name__)
    return found


def loss_on_logits(loss: Any) -> Any:
    """`loss`, or its counterpart for logits if it is one of Keras's losses on probabilities."""
    found = _as_object(loss, losses, _CROSSENTROPY_LOSSES + _PROBABILITY_LOSSES)
    if isinstance(found, _CROSSENTROPY_LOSSES) and not found.get_config()["from_logits"]:
        return type(found).from_config({**found.get_config(), "from_logits": True})
    return SoftmaxLoss(found) if isinstance(found, _PROBABILITY_LOSSES) else found


def _expects_probabilities(metric: Any) -> bool:
    if not isinstance(metric, _PROBABILITY_METRICS):
        return False
    config = metric.get_config()
    if isinstance(metric, metrics.AUC) or "from_logits" in config:
        return not config["from_logits"]
    # A threshold of zero is Keras's own advice for logits.
    thresholds = config.get("threshold", config.get("thresholds"))
    return thresholds is None or all(0 < value < 1 for value in np.ravel(thresholds))


def _metric_on_logits(metric: Any, activation: str, binary: bool) -> Any:
    if isinstance(metric, str) and metric.lower() in ("accuracy", "acc"):
        # The largest logit is also the largest probability.
        return metrics.BinaryAccuracy(metric, threshold=0.0) if binary else metric
    found = _as_object(metric, metrics, _PROBABILITY_METRICS)
    if not _expects_probabilities(found):
        return metric
    if isinstance(metric, str):
        found.name = metric
    return ProbabilityMetric(found, activation)


def metrics_on_logits(arguments: Config, activation: str, binary: bool = False) -> Config:
    """The arguments of `compile`, with `activation` before each metric that needs it."""
    convert = functools.partial(_metric_on_logits, activation=activation, binary=binary)
    return {
        name: keras.tree.map_structure(convert, value)
        if name in ("metrics", "weighted_metrics") and value
        else value
        for name, value in arguments.items()
    }
