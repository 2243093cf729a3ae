"""The settings that a search.json without a format number holds, so that it can be resumed."""

import hashlib
from typing import Any

import keras
import keras_tuner
import numpy as np

from keras_contrast import _batches
from keras_contrast._types import Config
from keras_contrast.tuning._internals import create_objective

# That format hashed the numbers in a model's config. Arguments added since must not count.
_ARGUMENTS = """
    across_channels activity_regularizer beta chroma_offset classifier_input classifier_regularizer
    components connections data_format discriminative_weight dropout dtype encoder epsilon floor
    hidden implementation kernel_size l1 lambda_l1 learn_u0 levels max_iterations method
    nonlinearity normalization normalize num_classes padding pool_first pool_size pooling pools
    power preprocessing rectifier reduction reference remove_dc reseed scorer self_inhibition sigma
    size stages steps strides threshold trainable u0 units use_bias whitening window_size
"""
_WEIGHT_OPTIONS = ("_initializer", "_regularizer", "_constraint")
_SKIPPED = ("shared_object_id", "build_config", "seed")


def _argument(value: Any) -> Any:
    if isinstance(value, tuple | list):
        return [_argument(part) for part in value]
    if _batches.is_array(value):
        array = np.ascontiguousarray(_batches.to_numpy(value))
        return f"{array.shape} {hashlib.sha256(array.data).hexdigest()}"
    if isinstance(value, str | int | float | None):
        return value
    return str(getattr(value, "element_spec", type(value).__name__))


def _numbers(config: Any, is_ours: bool = False) -> list[Any]:
    if isinstance(config, tuple | list):
        return [leaf for part in config for leaf in _numbers(part)]
    if not isinstance(config, dict):
        return [config] if isinstance(config, int | float) else []
    wraps_our_layer = str(config.get("module")).startswith(
        ("keras_contrast.layers", "keras_contrast.models")
    )
    leaves = [config.get("class_name")]
    for key, part in config.items():
        is_new = is_ours and key not in _ARGUMENTS.split() and not key.endswith(_WEIGHT_OPTIONS)
        if key not in _SKIPPED and not is_new:
            leaves += _numbers(part, wraps_our_layer and key == "config")
    return leaves


def settings(
    hypermodel: keras_tuner.HyperModel, model: keras.Model, objective: Any, arguments: Config
) -> Config:
    leaves = _numbers(model.get_config(), type(model).__module__.startswith("keras_contrast."))
    leaves += _numbers(model.optimizer.get_config()) if model.compiled else []
    usual = create_objective(getattr(hypermodel, "objective", None)).name
    return {
        **{k: _argument(v) for k, v in arguments.items() if k not in ("verbose", "callbacks")},
        "ranges": str(getattr(hypermodel, "ranges", None)),
        "model": hashlib.sha256(repr([leaf for leaf in leaves if leaf]).encode()).hexdigest(),
        # Those searches could have only their hypermodel's own objective, and no `score`.
        "objective": None if objective.name == usual != "score" else objective.name,
    }
