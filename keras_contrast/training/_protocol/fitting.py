import os
from collections.abc import Sequence
from typing import Any

import keras

from keras_contrast import _checks
from keras_contrast._fingerprint import describe, steering
from keras_contrast._types import Config
from keras_contrast.layers.encoder import Encoder
from keras_contrast.models import Recognizer, Stage
from keras_contrast.training import _migration
from keras_contrast.training._checkpoints import Checkpoints
from keras_contrast.training._feeds import ArrayFeed, LabelledData
from keras_contrast.training._pretraining.layerwise import Pretrainer
from keras_contrast.training._pretraining.pool import ImagePool, JoinedPool
from keras_contrast.training._pretraining.scale import remember_scale
from keras_contrast.training._pretraining.sparse import Pretraining
from keras_contrast.training._protocol.notation import StageProtocol, parse_protocol
from keras_contrast.training._protocol.supervised import Supervision, Supervisor
from keras_contrast.training._ridge.classifier import checked_ridges
from keras_contrast.training._structure import (
    Place,
    check_channel_axis,
    check_nothing_is_frozen,
    sequential,
)

# A solved classifier is sure of its own training images, which would leave no gradient.
_SOFTENING = 0.3
_PAPERS_LAMBDA_L1 = 0.4


def _check_stages(model: Recognizer, plans: list[StageProtocol]) -> None:
    for number, (stage, plan) in enumerate(zip(model.stages, plans, strict=True), 1):
        encoder: Any = getattr(stage, "encoder", None)
        if plan.pretrained and not (isinstance(encoder, Encoder) and encoder.kernel_size):
            raise ValueError(
                "Pre-training needs a Stage with a convolutional LISTAEncoder, TanhEncoder or "
                f"LinearEncoder, but stage {number} is {stage.name}."
            )
        if plan.pretrained and not encoder.trainable:
            raise ValueError(
                f"The protocol would pre-train stage {number}, which has trainable=False. Give "
                "it an R, or make it trainable."
            )
        if plan.pretrained:
            check_nothing_is_frozen(encoder)
        if plan.sparse_state and not isinstance(stage, Stage):
            raise ValueError(f"A state penalty needs a Stage, but stage {number} is {stage.name}.")


def _check_callbacks(callbacks: Sequence[keras.callbacks.Callback], takes_steps: bool) -> None:
    if callbacks and not takes_steps:
        raise _checks.invalid(
            "callbacks", callbacks, "empty, as `ridges` without `+` has no epochs"
        )
    schedulers = keras.callbacks.LearningRateScheduler, keras.callbacks.ReduceLROnPlateau
    if any(isinstance(callback, schedulers) for callback in callbacks):
        raise _checks.invalid("callbacks", callbacks, "ones that leave the learning rate alone")


def _set_penalties(model: Recognizer, plans: list[StageProtocol], lambda_l1: float | None) -> None:
    marked = any(plan.sparse_state for plan in plans)
    for stage, plan in zip(model.stages, plans, strict=True):
        if not isinstance(stage, Stage) or not (plan.sparse_state if marked else plan.fine_tuned):
            continue
        if lambda_l1 is not None:
            stage.lambda_l1 = lambda_l1
        elif marked and not stage.lambda_l1:
            stage.lambda_l1 = _PAPERS_LAMBDA_L1


def _for_each_stage(pretraining: Any, stages: int) -> list[Pretraining]:
    if pretraining is None or isinstance(pretraining, Pretraining):
        return [pretraining or Pretraining()] * stages
    if len(pretraining) != stages:
        raise _checks.invalid("pretraining", pretraining, "a `Pretraining`, or one for each stage")
    return list(pretraining)


def _pool(data: LabelledData) -> ImagePool:
    feed = data.feed
    x, y = (feed.x, feed.y) if isinstance(feed, ArrayFeed) else (feed, None)
    return ImagePool.of(x, y, data.seed, with_labels=True)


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
    ridges: Sequence[float] | None = None,
    pretraining: Pretraining | Sequence[Pretraining] | None = None,
    unlabelled: Any = None,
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

    Frozen stages at the bottom are computed once, into a temporary file, unless the model or
    a stream augments the images.

    Args:
        model: The recogniser, trained in place and left compiled.
        x: Images, or a finite `tf.data.Dataset` or `PyDataset` of shuffled `(images, labels)`
            or `(images, labels, sample_weights)` batches.
        y: Their labels, or `None` with a data set.
        protocol: The procedure.
        epochs: Passes of supervised training.
        batch_size: Images in a step, for arrays and stored features.
        learning_rate: The peak of Adam's cosine schedule.
        weight_decay: Decoupled decay of the kernels being trained, except in pre-trained stages.
        lambda_l1: The state penalty of the stages marked `L1`, or of all fine-tuned ones if none
            is. By default stages keep their own, and a marked one without any gets 0.4.
        classifier_l1: The L1 penalty on the classifier's kernel.
        classifier_l2: The L2 penalty on it.
        label_smoothing: The share of each label to spread over all classes. With few images
            of many classes, values well above 0.5 can be best.
        ridges: With these, `fit_ridge_classifier` solves for the classifier, which is best for
            few images, and `classifier_l1` and `classifier_l2` are unused. Stages marked `+` are
            fine-tuned under that classifier, held fixed, after which it is solved again.
            Without a `+` there are no supervised epochs, so their settings are unused too.
        pretraining: A `Pretraining` for all stages, or one for each.
        unlabelled: Further images for the `U` stages, in any form that `pretrain` takes.
        validation_data: `(images, labels)` or a data set, scored after each supervised epoch.
        callbacks: They get the events of supervised training.
        checkpoint_dir: Where to save every finished epoch. The same call then resumes there, and
            one with other settings or data is refused.
        seed: Seeds the patches, the dictionaries and the order of arrays.
        verbose: As in `fit`.

    Returns:
        The logs of each epoch, by phase: `"pretraining_1"`, `"pretraining_2"`, `"supervised"`.
        With `ridges`, `"classifier"` has the chosen penalty and its leave-one-out accuracy, and
        `"first_classifier"` has those from before any fine-tuning.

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
    pretraining = _for_each_stage(pretraining, len(plans))
    if unlabelled is not None and all(not p.pretrained or p.discriminative for p in plans):
        raise _checks.invalid("protocol", protocol, "one with a U stage, to use `unlabelled`")
    takes_steps = ridges is None or any(plan.fine_tuned for plan in plans)
    _check_callbacks(callbacks, takes_steps)
    supervision = Supervision(
        _checks.integer("epochs", epochs),
        _checks.integer("batch_size", batch_size),
        _checks.positive("learning_rate", learning_rate),
        _checks.number("weight_decay", weight_decay),
        _checks.number("classifier_l1", classifier_l1),
        _checks.number("classifier_l2", classifier_l2),
        _checks.number("label_smoothing", label_smoothing, 0, 0.99),
    )
    data = LabelledData(x, y, model.num_classes, batch_size, seed)
    validation = None
    if validation_data is not None:
        images, labels, weights = keras.utils.unpack_x_y_sample_weight(validation_data)
        validation = LabelledData(images, labels, model.num_classes, batch_size, seed, weights)
    check_channel_axis(model, data.shape)
    if not model.built:
        model.build((None, *data.shape))
    ridges = None if ridges is None else checked_ridges(ridges, data, model.classifier)
    _set_penalties(model, plans, lambda_l1)
    pool = _pool(data) if any(plan.pretrained for plan in plans) else None
    further = None if unlabelled is None else ImagePool.of(unlabelled, None, seed, data.shape)
    everything = JoinedPool(pool, further) if pool and further else pool
    settings = {"protocol": plans, **supervision._asdict(), "ridges": ridges, "seed": seed}
    settings["pretraining"] = pretraining

    def description() -> Config:
        return {
            **describe({**settings, "model": model, "callbacks": steering(callbacks)}),
            "data": data.contents(),
            "unlabelled": further and further.contents(),
            "validation_data": validation and validation.contents(),
        }

    def migrate(record: Config, current: Config) -> tuple[Config, Config]:
        images = (further, unlabelled) if further else None
        return _migration.of_protocol(record, current, settings, model, data, images)

    checkpoints, steps = Checkpoints(checkpoint_dir, description, migrate), model.steps()
    for stage, plan in zip(model.stages, plans, strict=True):
        if plan.pretrained:
            stage.forget_scale()
    # Random filters that stay frozen must be the same ones after a restart.
    if not checkpoints.restore("start", whole := sequential(steps, data.shape)):
        checkpoints.save("start", whole, {})

    for index, (stage, plan) in enumerate(zip(model.stages, plans, strict=True)):
        images = pool if plan.discriminative else everything
        if images and plan.pretrained and not checkpoints.restore(f"stage_{index + 1}", whole):
            Pretrainer(images, checkpoints, seed, verbose).train(
                f"pretraining_{index + 1}",
                Place(stage.encoder, steps[: steps.index(stage)]),
                "dpsd" if plan.discriminative else "psd",
                pretraining[index],
                classes=model.num_classes if plan.discriminative else None,
                convolutional=plan.convolutional,
            )
            checkpoints.save(f"stage_{index + 1}", whole, {})
    if pool:
        remember_scale(model, pool)
    model.compile("adam")
    # Keras warns on loading a model that was saved before its optimiser was built.
    model.optimizer.build(model.trainable_variables)
    supervisor = Supervisor(model, data, validation, checkpoints, verbose)
    idle = [stage for stage, plan in zip(model.stages, plans, strict=True) if not plan.fine_tuned]
    if takes_steps:
        if ridges:
            # Fine-tuning spoils the leave-one-out scores, so the penalty is chosen before it.
            ridges = [supervisor.solve("first_classifier", ridges, _SOFTENING)]
            idle.append(model.classifier)
        # Decay would erase what pre-training found.
        learned = [s for s, p in zip(model.stages, plans, strict=True) if p.pretrained]
        supervisor.descend(idle, learned, supervision, callbacks)
    if ridges:
        supervisor.solve("classifier", ridges)
    return checkpoints.histories()
