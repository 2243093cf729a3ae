import warnings
from collections.abc import Sequence
from typing import Any

import keras

from keras_contrast import _checks, _internals
from keras_contrast._labels import check_labels, label_crossentropy
from keras_contrast._saving import deserialized, serializable, serialized
from keras_contrast._types import Array, Config, Shape, Tensor
from keras_contrast._weights import fan_in_multiplier
from keras_contrast.models._base.compiled import CompiledModel
from keras_contrast.models._base.logits import (
    BINARY_CROSSENTROPIES,
    loss_on_logits,
    metrics_on_logits,
)
from keras_contrast.models.recognizer._dropout import PairwiseDropout
from keras_contrast.models.stage import build_in_turn

_CROSSENTROPIES = (
    None,
    "ce",
    "crossentropy",
    "categorical_crossentropy",
    "sparse_categorical_crossentropy",
)


@serializable
class Recognizer(CompiledModel):
    """Stages followed by a linear classifier. It outputs logits.

    `compile(optimizer)` is enough: the loss defaults to the cross-entropy on logits, for labels
    shaped `(n,)`, `(n, 1)` or one-hot, and the metrics to accuracy. Keras's losses and metrics
    for probabilities are given probabilities; your own get the logits. The classifier's inputs
    are scaled by about √(64 / their number), so that Adam's default step suits any width.

    Args:
        stages: `Stage`s, or any layers.
        num_classes: The number of classes.
        preprocessing: A layer to run first, so that a saved model takes raw pixels.
        dropout: The share of the classifier's inputs to drop in training.
        classifier_regularizer: Regularizer of the classifier's kernel.
        seed: Seeds the classifier and the dropout.
        data_format: That of the `Flatten` before the classifier; by default Keras's setting.

    Examples:
        >>> stage = kc.models.Stage(kc.layers.TanhEncoder(8, 5), kc.layers.PyramidAvgPool((2, 1)))
        >>> tuple(Recognizer([stage], 3)(np.zeros((4, 20, 20, 1))).shape)
        (4, 3)
    """

    def __init__(
        self,
        stages: Sequence[keras.layers.Layer],
        num_classes: int,
        *,
        preprocessing: keras.layers.Layer | None = None,
        dropout: float = 0.0,
        classifier_regularizer: Any = None,
        seed: int | None = None,
        data_format: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        is_sequence = isinstance(stages, Sequence) and stages
        if not is_sequence or not all(isinstance(stage, keras.layers.Layer) for stage in stages):
            raise _checks.invalid("stages", stages, "a list of one or more layers")
        if not isinstance(preprocessing, keras.layers.Layer | None):
            raise _checks.invalid("preprocessing", preprocessing, "a Keras layer")
        self.num_classes, self.seed = _checks.integer("num_classes", num_classes, 2), seed
        self.preprocessing = preprocessing
        self.stages = list(stages)
        self.flatten = keras.layers.Flatten(data_format, dtype=self.dtype_policy, name="flatten")
        self.rescale = keras.layers.Rescaling(1.0, dtype=self.dtype_policy, name="rescale")
        self.dropout = PairwiseDropout(
            _checks.number("dropout", dropout, 0, 0.99),
            seed=seed,
            dtype=self.dtype_policy,
            name="dropout",
        )
        self.classifier = keras.layers.Dense(
            num_classes,
            kernel_initializer=keras.initializers.VarianceScaling(0.1, seed=seed),
            kernel_regularizer=classifier_regularizer,
            dtype=self.variable_dtype,
            name="classifier",
        )
        if not self.trainable:
            for step in self.steps():
                step.trainable = False

    def steps(self) -> list[keras.layers.Layer]:
        """The layers in the order in which they run; the classifier is the last."""
        first = [] if self.preprocessing is None else [self.preprocessing]
        return [*first, *self.stages, self.flatten, self.rescale, self.dropout, self.classifier]

    def build(self, input_shape: Shape) -> None:
        self._sample_shape = tuple(input_shape[1:])
        shape = build_in_turn(self.steps()[:-1], input_shape, self.compute_dtype)
        self.rescale.scale = fan_in_multiplier(shape[1] or 1)
        build_in_turn([self.classifier], shape, self.compute_dtype)

    def call(self, inputs: Tensor, training: bool | None = None) -> Tensor:
        # A Keras model among the steps would add an axis, and take each row for an image.
        shape, sample = tuple(inputs.shape), self._sample_shape
        if len(shape) == len(sample) > 1 and shape[-1] == sample[-1] == 1:
            raise _checks.invalid("x.shape[1:]", shape[1:], f"{sample}; pass one as `image[None]`")
        for step in self.steps():
            # Keras's random augmentations take `None` to mean training.
            inputs = step(inputs, training=training or False)
        return inputs

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (input_shape[0], self.num_classes)

    def feature_maps(self, inputs: Tensor) -> Tensor:
        """The last stage's output for images that are already preprocessed."""
        for stage in self.stages:
            inputs = stage(inputs)
        return inputs

    def _compile_arguments(self, arguments: Config) -> Config:
        loss = arguments.get("loss")
        arguments["loss"] = loss = (
            label_crossentropy
            if loss in _CROSSENTROPIES
            else keras.tree.map_structure(loss_on_logits, loss)
        )
        if arguments.get("metrics") is None and arguments.get("weighted_metrics") is None:
            arguments["metrics"] = ["accuracy"]
        multi_label = isinstance(loss, BINARY_CROSSENTROPIES)
        return metrics_on_logits(arguments, "sigmoid" if multi_label else "softmax")

    def _check_labels(self, y: Array) -> None:
        check_labels(y, self.num_classes)

    def _any_size_shape(self) -> Shape | None:
        """Only with a pyramid of bin counts is the classifier's width the same for any image."""
        shape = tuple(self.get_build_config()["input_shape"])
        if len(shape) != 4:
            return None
        first = "channels_first" in self._data_formats()[:1]
        shape = (None, shape[1], None, None) if first else (None, None, None, shape[3])
        try:
            width = build_in_turn(self.steps()[:-1], shape, self.compute_dtype)[1]
        except (TypeError, ValueError):
            return None
        return None if width is None else shape

    def _data_formats(self) -> list[str]:
        """Those of the image layers, in the order in which they were added."""
        layers = (layer for step in self.steps()[:-4] for layer in _internals.parts(step))
        return [layer.data_format for layer in layers if hasattr(layer, "data_format")]

    def get_config(self) -> Config:
        return {
            **super().get_config(),
            "stages": [serialized(stage) for stage in self.stages],
            "num_classes": self.num_classes,
            "preprocessing": serialized(self.preprocessing),
            "dropout": self.dropout.rate,
            "classifier_regularizer": serialized(self.classifier.kernel_regularizer),
            "seed": self.seed,
            "data_format": self.flatten.data_format,
        }

    @classmethod
    def from_config(cls, config: Config) -> "Recognizer":
        model = cls(**deserialized(config, "stages", "preprocessing", "classifier_regularizer"))
        stored, assumed = model._data_formats()[:1], model.flatten.data_format
        if "data_format" not in config and stored and stored != [assumed]:
            warnings.warn(
                f"{model.name} has {stored[0]} layers, but its file does not record the "
                f"`image_data_format` under which it was made, and {assumed!r} is assumed. If "
                "that is wrong, so are the logits: call `keras.config.set_image_data_format` "
                "before loading. Saving the model again records the format.",
                stacklevel=2,
            )
        return model
