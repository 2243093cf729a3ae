import contextlib
import dataclasses
import functools
import os
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_contrast import _checks
from keras_contrast._types import Array
from keras_contrast.layers._encoder import Encoder
from keras_contrast.models import Recognizer, Stage
from keras_contrast.models._bases import FiniteLoss
from keras_contrast.models._labels import label_crossentropy
from keras_contrast.training._checkpoints import Checkpoints
from keras_contrast.training._feeds import LabelledData
from keras_contrast.training._notation import StageProtocol, parse_protocol
from keras_contrast.training._phases import (
    Chain,
    Forwarder,
    cosine_adam,
    remaining_epochs,
    run_phase,
)
from keras_contrast.training._pretraining import Pretraining, pretrain

_PAPERS_LAMBDA_L1 = 0.4


def _check_stages(model: Recognizer, plans: list[StageProtocol]) -> None:
    for number, (stage, plan) in enumerate(zip(model.stages, plans, strict=True), 1):
        encoder = getattr(stage, "encoder", None)
        if plan.pretrained and not (isinstance(encoder, Encoder) and encoder.kernel_size):
            raise ValueError(
                f"Pre-training needs a Stage with a convolutional LISTAEncoder or TanhEncoder, "
                f"but stage {number} is {stage.name}."
            )
        if plan.sparse_state and not isinstance(stage, Stage):
            raise ValueError(f"A state penalty needs a Stage, but stage {number} is {stage.name}.")


def _set_penalties(model: Recognizer, plans: list[StageProtocol], lambda_l1: float | None) -> None:
    marked = any(plan.sparse_state for plan in plans)
    for stage, plan in zip(model.stages, plans, strict=True):
        if not isinstance(stage, Stage) or not (plan.sparse_state if marked else plan.fine_tuned):
            continue
        if lambda_l1 is not None:
            stage.lambda_l1 = lambda_l1
        elif marked and not stage.lambda_l1:
            stage.lambda_l1 = _PAPERS_LAMBDA_L1


@contextlib.contextmanager
def _frozen(layers: Sequence[keras.layers.Layer]) -> Iterator[None]:
    before = [(part, part.trainable) for layer in layers for part in layer._flatten_layers()]
    for layer in layers:
        layer.trainable = False
    try:
        yield
    finally:
        for part, trainable in before:
            part.trainable = trainable


def _maps(below: Chain, channels_first: bool, images: Array) -> Array:
    maps = below.predict_on_batch(images) if below.steps else images
    return np.moveaxis(maps, 1, 3) if channels_first else maps


def fit_protocol(
    model: Recognizer,
    x: Any,
    y: Any,
    protocol: str,
    *,
    epochs: int = 10,
    batch_size: int = 64,
    learning_rate: float = 2e-3,
    weight_decay: float = 0.0,
    lambda_l1: float | None = None,
    classifier_l1: float = 1e-6,
    classifier_l2: float = 1e-4,
    label_smoothing: float = 0.0,
    pretraining: Pretraining | Sequence[Pretraining] | None = None,
    validation_data: Any = None,
    callbacks: Sequence[keras.callbacks.Callback] = (),
    checkpoint_dir: str | os.PathLike[str] | None = None,
    seed: int | None = 0,
    verbose: int = 1,
) -> dict[str, dict[str, list[float]]]:
    """Train a recogniser by one of the procedures of Jarrett et al.

    `protocol` has one letter for each stage: `R` keeps the initial filters, `U` pre-trains them
    by PSD and `D` by DPSD, each on the outputs of the stages below. A `c` after `U` or `D`
    pre-trains convolutionally. A `+` fine-tunes the stage along with the classifier, and `L1+`
    does so with the state penalty. Examples are `"RR"`, `"RL1+RL1+"`, `"UU"` and `"Dc+D+"`.

    Frozen stages at the bottom are computed once, into a temporary file, in inference mode.

    Args:
        model: The recogniser, trained in place and left compiled.
        x: Images, or a finite `tf.data.Dataset` or `PyDataset` of shuffled `(images, labels)`
            batches.
        y: Their labels, or `None` with a data set.
        protocol: The procedure.
        epochs: Passes of supervised training.
        batch_size: Images in a step, for arrays and stored features.
        learning_rate: The peak of Adam's cosine schedule.
        weight_decay: Decoupled decay of the kernels being trained.
        lambda_l1: The state penalty of the stages marked `L1`, or of all fine-tuned ones if none
            is. By default stages keep their own, and a marked one without any gets 0.4.
        classifier_l1: The L1 penalty on the classifier's kernel.
        classifier_l2: The L2 penalty on it.
        label_smoothing: The share of each label to spread over all classes. With few images
            of many classes, values well above 0.5 can be best.
        pretraining: A `Pretraining` for all stages, or one for each.
        validation_data: `(images, labels)` or a data set, scored after each supervised epoch.
        callbacks: They get the train and epoch events of supervised training.
        checkpoint_dir: Where to save every finished epoch. The same call then resumes there, and
            one with other settings or data is refused.
        seed: Seeds the patches, the dictionaries and the order of arrays.
        verbose: As in `fit`.

    Returns:
        The logs of each epoch, by phase: `"pretraining_1"`, `"pretraining_2"`, `"supervised"`.

    Examples:
        >>> x, y, _ = kc.data.sample_textures(16, per_class=8)
        >>> stage = kc.models.Stage(kc.layers.LISTAEncoder(4, 5), kc.layers.AvgPool(4))
        >>> list(fit_protocol(kc.models.Recognizer([stage], 3), x, y, "R+", epochs=1, verbose=0))
        ['supervised']
    """
    if not isinstance(model, Recognizer):
        raise _checks.invalid("model", model, "a Recognizer")
    plans = parse_protocol(protocol, len(model.stages))
    _check_stages(model, plans)
    if pretraining is None or isinstance(pretraining, Pretraining):
        pretraining = [pretraining or Pretraining()] * len(plans)
    if len(pretraining) != len(plans):
        raise _checks.invalid(
            "pretraining", pretraining, "one `Pretraining`, or one for each stage"
        )
    settings = {
        "protocol": plans,
        "epochs": _checks.integer("epochs", epochs),
        "batch_size": _checks.integer("batch_size", batch_size),
        "learning_rate": _checks.positive("learning_rate", learning_rate),
        "weight_decay": _checks.number("weight_decay", weight_decay),
        "classifier_l1": _checks.number("classifier_l1", classifier_l1),
        "classifier_l2": _checks.number("classifier_l2", classifier_l2),
        "label_smoothing": _checks.number("label_smoothing", label_smoothing, 0, 0.99),
        "pretraining": [dataclasses.asdict(each) for each in pretraining],
        "seed": seed,
    }
    data = LabelledData(x, y, model.num_classes, batch_size, seed)
    validation = None
    if validation_data is not None:
        pair = (
            validation_data
            if isinstance(validation_data, tuple | list)
            else (validation_data, None)
        )
        validation = LabelledData(pair[0], pair[1], model.num_classes, batch_size, seed)
    if not model.built:
        model.build((None, *data.shape))
    _set_penalties(model, plans, lambda_l1)
    steps = model._steps()
    first_stage = steps.index(model.stages[0])
    settings["data"] = data.fingerprint()
    settings["lambda_l1"] = [getattr(stage, "lambda_l1", 0) for stage in model.stages]
    settings["model"] = [model.count_params(), model.dropout.rate] + [
        [type(part).__name__ for part in getattr(stage, "_steps", list)()] for stage in model.stages
    ]
    checkpoints = Checkpoints(checkpoint_dir, settings)
    # Random filters that stay frozen must be the same ones after a restart.
    if not checkpoints.restore("start", whole := Chain(steps, data.shape)):
        checkpoints.save("start", whole, {})

    def announce(message: str) -> None:
        if verbose:
            print(message, flush=True)

    phases = []
    for index, (stage, plan) in enumerate(zip(model.stages, plans, strict=True)):
        if plan.pretrained:
            announce(f"Pre-training stage {index + 1}")
            phases.append(f"pretraining_{index + 1}")
            lower = Chain(steps[: first_stage + index], data.shape)
            below = functools.partial(_maps, lower, stage.encoder._channels_first)
            pretrain(
                phases[-1],
                stage.encoder,
                below,
                data,
                plan,
                pretraining[index],
                checkpoints,
                verbose,
            )

    fixed = next((index for index, plan in enumerate(plans) if plan.fine_tuned), len(plans))
    bottom = Chain(steps[: first_stage + fixed] if fixed else [], data.shape)
    idle = [stage for stage, plan in zip(model.stages, plans, strict=True) if not plan.fine_tuned]
    with _frozen(idle), tempfile.TemporaryDirectory(dir=checkpoint_dir) as scratch:
        shape = bottom(keras.KerasTensor((None, *data.shape))).shape[1:] if fixed else data.shape
        penalty = keras.regularizers.L1L2(classifier_l1, classifier_l2)
        top = Chain(steps[len(bottom.steps) :], shape, penalty)
        batches = -(-int(data.class_counts.sum()) // batch_size) if fixed else data.steps
        optimizer = cosine_adam(learning_rate, epochs * batches, weight_decay=weight_decay or None)
        optimizer.exclude_from_weight_decay([w for w in top.weights if len(w.shape) < 2])
        loss = functools.partial(label_crossentropy, smoothing=label_smoothing)
        top.compile(optimizer, loss, metrics=["accuracy"])
        model.compile("adam")
        if remaining := remaining_epochs("supervised", top, epochs, checkpoints):
            if fixed:
                announce("Computing the frozen stages")
                data = data.cached(bottom.predict_on_batch, Path(scratch, "train"), verbose)
                validation = validation and validation.cached(
                    bottom.predict_on_batch, Path(scratch, "validation"), verbose
                )
            announce("Supervised training")
            run_phase(
                "supervised",
                top,
                data.feed,
                remaining,
                checkpoints,
                [FiniteLoss(), Forwarder(callbacks, model)],
                validation=validation and validation.feed,
                verbose=verbose,
            )
    return {phase: checkpoints.history(phase) for phase in (*phases, "supervised")}
