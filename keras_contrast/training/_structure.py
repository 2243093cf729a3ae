"""What lies below each layer of a model."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
from keras.layers import Layer

from keras_contrast import _backend, _batches, _checks
from keras_contrast._types import Array, Shape, Tensor
from keras_contrast.layers.pixels import refuse_nan
from keras_contrast.models import Recognizer, Stage
from keras_contrast.models.stage import build_in_turn


@contextlib.contextmanager
def _uniquely_named(steps: Sequence[Layer]) -> Iterator[None]:
    """`Sequential` refuses two layers of one name, as a loaded stage and a new one may have."""
    names = [step.name for step in steps]
    for index, step in enumerate(steps):
        step.name = f"{step.name}_at_{index}" if names.count(step.name) > 1 else step.name
    try:
        yield
    finally:
        for step, name in zip(steps, names, strict=True):
            step.name = name


def sequential(steps: Sequence[Layer], shape: Shape) -> keras.Sequential:
    """Some of a model's layers in turn, under XLA wherever the package's own models are."""
    with _uniquely_named(steps):
        model = keras.Sequential([keras.Input(shape, dtype="float32"), *steps], name="recognizer")
    model.jit_compile = _backend.should_add_xla(model) or model.jit_compile
    return model


def inference(steps: Sequence[Layer], shape: Shape) -> Callable[[Array], Array]:
    """A function that runs `steps` on a batch of images of `shape`."""
    if not steps:
        return lambda images: np.asarray(images, "float32")
    chain = sequential(steps, shape)
    # Compiling for every size of image would take longer than it saves.
    run = (lambda x: chain(x, training=False)) if None in shape else chain.predict_on_batch
    return lambda images: refuse_nan(
        chain, _batches.to_numpy(run(np.asarray(images, "float32"))).astype("float32", copy=False)
    )


class Place(NamedTuple):
    """A layer, and the layers that turn the model's input into its own."""

    layer: Layer
    below: list[Layer]


def _graph_places(model: keras.Model) -> list[Place]:
    if len(model.inputs) != 1 or len(model.outputs) != 1:
        raise _checks.invalid("model", model, "one with a single input and a single output")
    # A layer's own `input` may belong to another model that shares it, so the graph is redrawn.
    inputs, calls = keras.Input(batch_shape=model.inputs[0].shape), []

    def record(operation: Any, *args: Any, **kwargs: Any) -> Any:
        calls.append((operation, keras.tree.flatten([args, kwargs])[0]))
        return operation(*args, **kwargs)

    given = keras.tree.map_structure(lambda _: inputs, model.input)
    keras.models.clone_model(model, given, lambda layer: layer, record)
    return [
        Place(operation, [keras.Model(inputs, x)] if _is_computed(x, inputs) else [])
        for operation, x in calls
    ]


def _is_computed(x: Any, inputs: Tensor) -> bool:
    return isinstance(x, keras.KerasTensor) and x is not inputs


def places(model: Layer) -> Iterator[Place]:
    """The layers of `model` in the order in which they run, with its containers opened."""
    if isinstance(model, keras.Function):
        inner = _graph_places(model)
    elif isinstance(model, keras.Sequential | Recognizer | Stage):
        steps = model.layers if isinstance(model, keras.Sequential) else model.steps()
        inner = [Place(step, steps[:index]) for index, step in enumerate(steps)]
    else:
        yield Place(model, [])
        return
    for container, outside in inner:
        for layer, inside in places(container):
            yield Place(layer, outside + inside)


def opened(model: Any, shape: Shape) -> keras.Model:
    """`model`, built for images of `shape` if need be, in a form that `places` can look into."""
    if not isinstance(model, keras.Model):
        raise _checks.invalid("model", model, "a Keras model")
    check_channel_axis(model, shape)
    if not model.built:
        model(keras.Input(shape))
    if isinstance(model, keras.Sequential | keras.Function | Recognizer):
        return model
    inputs = keras.Input(shape)
    return keras.Model(inputs, model.call(inputs))


def output_shape(steps: Sequence[Layer], shape: Shape) -> Shape:
    """The shape of what `steps` make of a batch of images of `shape`."""
    return build_in_turn(steps, (None, *shape), "float32")


def expected_shape(model: Any) -> Shape:
    """The shape of an image that `model` was built for, or `()`."""
    if not (isinstance(model, keras.Model) and model.built):
        return ()
    shape = getattr(model, "input_shape", None) or (model.get_build_config() or {}).get(
        "input_shape"
    )
    return tuple(shape[1:]) if shape and not isinstance(shape[0], tuple) else ()


def check_channel_axis(model: keras.Model, shape: Shape) -> None:
    """`(n, h, w)` could be grey images or one colour image, so no axis is added unasked."""
    if len(shape) != 2:
        return
    takes_images = len(expected_shape(model)) == 3
    if not model.built and isinstance(model, keras.Sequential | Recognizer):
        scalings = keras.layers.Rescaling, keras.layers.Normalization
        specs = (p.layer.input_spec for p in places(model) if not isinstance(p.layer, scalings))
        spec = next(specs, None)
        takes_images = isinstance(spec, keras.InputSpec) and 4 in (spec.ndim, spec.min_ndim)
    if takes_images:
        raise ValueError(
            "`x` must hold images with a channel axis: pass `x[..., None]` for grey ones. "
            f"Received: images of shape {shape}"
        )


def check_nothing_is_frozen(encoder: keras.layers.Layer) -> None:
    if frozen := encoder.non_trainable_weights:
        raise ValueError(
            f"Pre-training would replace the weights of {encoder.name}, whose {frozen[0].name} has "
            "trainable=False. Make it trainable, or leave the layer out of pre-training."
        )
