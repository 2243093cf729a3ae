"""Describing models, data and settings as JSON."""

import argparse
import contextlib
import dataclasses
import enum
import functools
import hashlib
import inspect
import json
import math
import os
import types
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import keras
import numpy as np

from keras_contrast import _batches, _internals
from keras_contrast._batches.checksum import checksum
from keras_contrast._callbacks import ParameterChangeStopping
from keras_contrast._fingerprint.comparison import UNKNOWN
from keras_contrast._fingerprint.configs import is_installed, noting_defaults, without_names
from keras_contrast._types import Config

_VALUES_PER_PIECE = 2**20
_LONGEST_LIST = 64
_STEERING_CALLBACKS = (
    keras.callbacks.EarlyStopping,
    keras.callbacks.LearningRateScheduler,
    keras.callbacks.ReduceLROnPlateau,
    keras.callbacks.SwapEMAWeights,
    ParameterChangeStopping,
)


def steering(callbacks: Any) -> list[keras.callbacks.Callback]:
    """The callbacks that are known to change a run's result. Others may come and go."""
    return [each for each in keras.tree.flatten(callbacks) if isinstance(each, _STEERING_CALLBACKS)]


def digest(description: Any) -> str:
    return hashlib.sha256(json.dumps(description, sort_keys=True).encode()).hexdigest()


def constructor_arguments(value: Any) -> Config:
    """Those that `value` keeps as attributes of the same name."""
    names, kept = inspect.signature(type(value).__init__).parameters, getattr(value, "__dict__", {})
    return {name: kept[name] for name in names if name in kept}


def describe(value: Any, adapted: bool = True, _within: tuple[int, ...] = ()) -> Any:
    """A JSON value that is the same, in any process, for things that would train alike.

    `adapted` says whether the state of layers with an `adapt` method counts.
    """
    inner = functools.partial(describe, adapted=adapted, _within=(*_within, id(value)))
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, enum.Enum) or (isinstance(value, float) and not math.isfinite(value)):
        return str(value)
    if isinstance(value, str | int | float | None):
        return value
    if isinstance(value, bytes | complex | range | slice | np.dtype | os.PathLike):
        return os.fspath(value) if isinstance(value, os.PathLike) else repr(value)
    if id(value) in _within:
        return "itself"
    if isinstance(value, Mapping):
        return {str(key): inner(part) for key, part in value.items()}
    if isinstance(value, set | frozenset):
        return sorted(map(inner, value), key=digest)
    if isinstance(value, tuple | list) and not hasattr(value, "_asdict"):
        parts = [inner(part) for part in value]
        # A model's layers stay legible, since their arguments are compared one by one.
        if len(parts) <= _LONGEST_LIST or (isinstance(parts[0], dict) and "inputs" in parts[0]):
            return parts
        return UNKNOWN if UNKNOWN in json.dumps(parts) else f"{len(parts)} of {digest(parts)}"
    if isinstance(value, types.CodeType):
        return digest([value.co_code.hex(), value.co_names, inner(value.co_consts)])
    if inspect.isroutine(value) or inspect.isclass(value):
        return inner(_function(value))
    if _batches.is_array(value) and hasattr(value, "__array__"):
        return _array(value)
    contents = noting_defaults(type(value), _contents(value, adapted))
    return {"class": type(value).__name__, **inner(contents)}


def _array(array: Any) -> str:
    """Stored records hold this hash. Unlike a pickle's, it ignores layout and NumPy's version."""
    hashed, rows = hashlib.sha256(), max(1, _VALUES_PER_PIECE // (math.prod(array.shape[1:]) or 1))
    starts = range(0, array.shape[0], rows) if len(array.shape) else [None]
    for piece in (_batches.to_numpy(array if i is None else array[i : i + rows]) for i in starts):
        hashed.update(piece.dtype.name.encode())
        is_pointers = piece.dtype == object
        hashed.update(digest(describe(piece.tolist())).encode() if is_pointers else piece.tobytes())
    return f"{tuple(map(int, array.shape))} {hashed.hexdigest()}"


def _names(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        yield from _names(constant) if isinstance(constant, types.CodeType) else ()


def _function(function: Any) -> Any:
    """The user's function by its code and the outside variables that it names; others by name."""
    if inspect.ismethod(function):
        return [function.__func__, function.__self__]
    function = inspect.unwrap(function)
    if not inspect.isfunction(function) or is_installed(function):
        return getattr(function, "__name__", type(function).__name__)
    code, names = function.__code__, sorted(set(_names(function.__code__)))
    reads = {name: function.__globals__[name] for name in names if name in function.__globals__}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # The variable has no value yet.
            reads[name] = cell.cell_contents
    for name, value in list(reads.items()):
        if inspect.ismodule(value) and is_installed(value):
            del reads[name]
        elif (inspect.ismodule(value) or inspect.isclass(value)) and not is_installed(value):
            used = {key: getattr(value, key) for key in names if hasattr(value, key)}
            reads[name] = used or value.__name__
    defaults = [function.__defaults__, function.__kwdefaults__]
    return {"code": code, "defaults": defaults, "reads": reads}


def _contents(value: Any, adapted: bool) -> Config:
    if isinstance(value, keras.layers.Layer):
        return _layer(value, adapted)
    if hasattr(value, "get_config"):
        return _config(value)
    if isinstance(value, functools.partial):
        return {"function": value.func, "arguments": value.args, **value.keywords}
    if isinstance(value, tuple):
        return dict(value._asdict())  # type: ignore[attr-defined]
    if isinstance(value, keras.callbacks.Callback):
        given = constructor_arguments(value)
        # Keras turns its sign once it knows which way the metric improves.
        return {**given, "min_delta": abs(given["min_delta"])} if "min_delta" in given else given
    is_data_set = hasattr(value, "element_spec") or type(value).__name__ == "DataLoader"
    if is_data_set or isinstance(value, Iterator | keras.utils.PyDataset):
        return describe_stream(value)
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, argparse.Namespace | types.SimpleNamespace) or not is_installed(
        type(value)
    ):
        call = type(value).__call__ if callable(value) else None
        return {**getattr(value, "__dict__", {}), "__call__": call}
    if value is Ellipsis:  # A constant in much code, whose stored digests have it so.
        return {"name": None}
    import joblib

    # A random generator moves on as it is used, and any error means that a value has no pickle.
    if not isinstance(value, np.random.Generator | np.random.RandomState):
        with contextlib.suppress(Exception):
            return {"hash": joblib.hash(value)}
    return {"hash": UNKNOWN}


def _config(value: Any) -> Config:
    try:
        with warnings.catch_warnings():
            # Keras warns that lambdas are unsafe to load, but nothing is loaded here.
            warnings.filterwarnings("ignore", "The object being serialized includes a `lambda`")
            kind = {"module": type(value).__module__, "class_name": type(value).__name__}
            config = {**kind, "config": value.get_config()}
    except (NotImplementedError, TypeError):
        # It could not be saved, but it can be trained.
        config = constructor_arguments(value)
    return dict(without_names(config, {}))


def _layer(layer: keras.layers.Layer, adapted: bool) -> Config:
    """The config, and what a config leaves out."""
    functions, own_layers, state = [], [], []
    for part in _internals.parts(layer):
        given = constructor_arguments(part).values()
        functions += [f for f in given if inspect.isfunction(f) and not is_installed(f)]
        if not is_installed(type(part)):
            own_layers.append([type(part).call, *map(_config, _internals.children(part))])
        if adapted and hasattr(part, "adapt"):
            state += part.non_trainable_weights
    weights = state and digest(describe(state))
    extras = {"functions": functions, "own_layers": own_layers, "weights": weights}
    return {**_config(layer), **{key: part for key, part in extras.items() if part}}


def describe_stream(stream: Any) -> Config:
    unknown = {"batches": _batches.stream_length(stream), "samples": UNKNOWN}
    return {"class": "stream", **(checksum(stream) or unknown)}
