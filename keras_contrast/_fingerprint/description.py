"""Describing models, data and settings as JSON."""

import dataclasses
import enum
import functools
import hashlib
import inspect
import json
import math
import os
import sys
import types
import warnings
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Literal

import keras
import numpy as np

from keras_contrast import _batches, _internals
from keras_contrast._callbacks import ParameterChangeStopping
from keras_contrast._fingerprint.comparison import AT_DEFAULT
from keras_contrast._fingerprint.functions import is_from_a_library, is_namespace, surroundings
from keras_contrast._types import Config

Weights = Literal["none", "adapted", "all"]

_VALUES_PER_PIECE = 2**20
_LONGEST_LIST = 64
# These tell where an object lives or what has been done with it, and not what it is.
_INCIDENTAL = {"name", "module", "registered_name", "shared_object_id"}
_INCIDENTAL |= {"build_config", "compile_config", "build_input_shape"}
_LAYER_REFERENCES = ("keras_history", "input_layers", "output_layers")
_STEERING_CALLBACKS = (
    keras.callbacks.EarlyStopping,
    keras.callbacks.LearningRateScheduler,
    keras.callbacks.ReduceLROnPlateau,
    keras.callbacks.SwapEMAWeights,
    ParameterChangeStopping,
)


def describe(value: Any, weights: Weights = "adapted") -> Any:
    """A JSON value that is the same, in any process, for things that would train alike.

    Layers are described by their configs, less names, and by those `weights`: `"adapted"` means
    the state of layers that have an `adapt` method. Functions are described by their code and
    what it reads. A stream is never read, so a generator is known by its name alone.
    """
    return _Describer(weights).describe(value)


def steering(callbacks: Any) -> list[keras.callbacks.Callback]:
    """The callbacks that are known to change a run's result. Others may come and go."""
    return [each for each in keras.tree.flatten(callbacks) if isinstance(each, _STEERING_CALLBACKS)]


def digest(description: Any) -> str:
    return hashlib.sha256(json.dumps(description, sort_keys=True).encode()).hexdigest()


def _array(array: Any) -> str:
    hashed = hashlib.sha256()
    if len(array.shape):
        rows = max(1, _VALUES_PER_PIECE // max(1, math.prod(array.shape[1:])))
        pieces: Iterable[Any] = (array[i : i + rows] for i in range(0, array.shape[0], rows))
    else:
        pieces = [array]
    for piece in map(_batches.to_numpy, pieces):
        hashed.update(piece.dtype.name.encode())
        is_pointers = piece.dtype == object
        hashed.update(digest(describe(piece.tolist())).encode() if is_pointers else piece.tobytes())
    return f"{tuple(map(int, array.shape))} {hashed.hexdigest()}"


def _in_any_order(rows: Any) -> int:
    """A checksum that shuffling leaves alone."""
    return sum(int(digest(describe(row))[:12], 16) for row in rows)


def constructor_arguments(value: Any) -> Config:
    """Those that `value` keeps as attributes of the same name."""
    names, kept = inspect.signature(type(value).__init__).parameters, getattr(value, "__dict__", {})
    return {name: kept[name] for name in names if name in kept}


def _noting_defaults(kind: Any, arguments: Config) -> Config:
    """`arguments` of a library's class, and the names of those that have their defaults."""
    if not (inspect.isclass(kind) and is_from_a_library(kind)):
        return arguments
    defaults = {
        name: parameter.default
        for base in reversed(kind.__mro__)
        if inspect.isfunction(vars(base).get("__init__"))
        for name, parameter in inspect.signature(vars(base)["__init__"]).parameters.items()
    } | getattr(kind, "_field_defaults", {})
    names = [name for name, value in arguments.items() if _is_default(value, defaults.get(name))]
    return {**arguments, AT_DEFAULT: names} if names else arguments


def _is_default(value: Any, default: Any) -> bool:
    if isinstance(value, dict):  # A config holds "glorot_uniform" as a GlorotUniform.
        return str(value.get("class", "")).lower() == str(default).replace("_", "")
    return isinstance(default, str | int | float | tuple) and describe(value) == describe(default)


def _without_names(config: Any, positions: Mapping[str, int], is_reference: bool = False) -> Any:
    """A Keras config in which a functional model refers to its layers by position."""
    if isinstance(config, tuple | list):
        return [_without_names(part, positions, is_reference) for part in config]
    if not isinstance(config, dict):
        return positions.get(config, config) if is_reference else config
    kind, module = config.get("class_name"), sys.modules.get(str(config.get("module")))
    if kind == "__lambda__":
        return kind
    if kind and isinstance(inner := config.get("config"), dict):
        if kind.endswith("DTypePolicy"):
            return inner["name"]
        config = {**inner, "class": kind, "inputs": config.get("inbound_nodes")}
        if kind == "RandomCrop":
            # Alone among Keras's layers, it reports the seed that it drew for itself.
            del config["seed"]
        if kind == "Sequential":
            # It gains an input layer when it is first called.
            config["layers"] = [e for e in config["layers"] if e["class_name"] != "InputLayer"]
    if "input_layers" in config:
        own = {layer["name"]: place for place, layer in enumerate(config["layers"])}
    else:
        own = dict(positions)
    arguments = {
        key: _without_names(
            part, positions if key == "inputs" else own, is_reference or key in _LAYER_REFERENCES
        )
        for key, part in config.items()
        if key not in _INCIDENTAL
    }
    return _noting_defaults(getattr(module, str(kind), None), arguments)


class _Describer:
    def __init__(self, weights: Weights) -> None:
        self._weights = weights
        self._ancestors: list[int] = []

    def describe(self, value: Any) -> Any:
        if isinstance(value, enum.Enum):
            return str(value)
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, float) and not math.isfinite(value):
            return str(value)
        if isinstance(value, str | int | float | None):
            return value
        if isinstance(value, bytes | complex | range | slice | np.dtype):
            return repr(value)
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        if id(value) in self._ancestors:
            return "itself"
        self._ancestors.append(id(value))
        description = self._composite(value)
        self._ancestors.pop()
        return description

    def _composite(self, value: Any) -> Any:
        if isinstance(value, Mapping):
            return {str(key): self.describe(part) for key, part in value.items()}
        if isinstance(value, set | frozenset):
            return sorted(map(self.describe, value), key=digest)
        if isinstance(value, tuple | list) and not hasattr(value, "_asdict"):
            parts = [self.describe(part) for part in value]
            # A model's layers stay legible, since their arguments are compared one by one.
            if len(parts) <= _LONGEST_LIST or (isinstance(parts[0], dict) and "inputs" in parts[0]):
                return parts
            return f"{len(parts)} of {digest(parts)}"
        if isinstance(value, types.CodeType):
            return digest([value.co_code.hex(), value.co_names, self.describe(value.co_consts)])
        if inspect.isroutine(value) or inspect.isclass(value) or inspect.isgenerator(value):
            return self._function(value)
        if _batches.is_array(value) and hasattr(value, "__array__"):
            return _array(value)
        contents = _noting_defaults(type(value), self._contents(value))
        return {"class": type(value).__name__, **self.describe(contents)}

    def _function(self, function: Any) -> Any:
        if inspect.ismethod(function):
            return self.describe([function.__func__, function.__self__])
        function = inspect.unwrap(function)
        if not inspect.isfunction(function) or is_from_a_library(function):
            return getattr(function, "__name__", type(function).__name__)
        defaults = [function.__defaults__, function.__kwdefaults__]
        return self.describe(
            {"code": function.__code__, "defaults": defaults, "reads": surroundings(function)}
        )

    def _contents(self, value: Any) -> Config:
        if isinstance(value, keras.layers.Layer):
            return self._layer(value)
        if hasattr(value, "get_config"):
            return self._config(value)
        if isinstance(value, functools.partial):
            return {"function": value.func, "arguments": value.args, **value.keywords}
        if isinstance(value, tuple):
            return dict(value._asdict())  # type: ignore[attr-defined]
        if dataclasses.is_dataclass(value):
            return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        if isinstance(value, keras.callbacks.Callback):
            given = constructor_arguments(value)
            # Keras turns its sign once it knows which way the metric improves.
            return (
                {**given, "min_delta": abs(given["min_delta"])} if "min_delta" in given else given
            )
        if isinstance(value, keras.utils.PyDataset):
            return _py_dataset(value)
        if hasattr(value, "element_spec"):
            return _pipeline(value)
        if is_namespace(value) or not is_from_a_library(type(value)):
            call = type(value).__call__ if callable(value) else None
            return {**getattr(value, "__dict__", {}), "__call__": call}
        return {"name": getattr(value, "__name__", None), **constructor_arguments(value)}

    def _config(self, value: Any) -> Config:
        try:
            with warnings.catch_warnings():
                # Keras warns that lambdas are unsafe to load, but nothing is loaded here.
                warnings.filterwarnings("ignore", "The object being serialized includes a `lambda`")
                kind = {"module": type(value).__module__, "class_name": type(value).__name__}
                config = {**kind, "config": value.get_config()}
        except (NotImplementedError, TypeError):
            # It could not be saved, but it can be trained.
            config = constructor_arguments(value)
        return dict(_without_names(config, {}))

    def _layer(self, layer: keras.layers.Layer) -> Config:
        """The config, and what a config leaves out."""
        functions, own_layers, state = [], [], []
        for part in _internals.parts(layer):
            given = constructor_arguments(part).values()
            functions += [f for f in given if inspect.isfunction(f) and not is_from_a_library(f)]
            if not is_from_a_library(type(part)):
                inner = _internals.children(part)
                own_layers.append([type(part).call, *map(self._config, inner)])
            if self._weights == "adapted" and hasattr(part, "adapt"):
                state += part.non_trainable_weights
        state = layer.weights if self._weights == "all" else state
        weights = state and digest(self.describe(state))
        extras = {"functions": functions, "own_layers": own_layers, "weights": weights}
        return {**self._config(layer), **{key: part for key, part in extras.items() if part}}


def _py_dataset(dataset: keras.utils.PyDataset) -> Config:
    """Its arrays and lists, which it may shuffle in place, and its plain arguments."""
    given = constructor_arguments(dataset)
    contents = {name: part for name, part in given.items() if np.isscalar(part)}
    # Columns of one length are hashed row by row, so that each image keeps its label.
    tables: dict[int, list[tuple[str, Any]]] = {}
    for name, part in vars(dataset).items():
        for column in _columns(part):
            tables.setdefault(len(column), []).append((name, column))
    for count, table in tables.items():
        names = ", ".join(dict.fromkeys(name for name, _ in table))
        columns = [column for _, column in table if not _is_an_order(column)]
        contents[f"{names} ({count} rows)"] = _in_any_order(zip(*columns, strict=True))
    return contents


def _columns(value: Any) -> Iterator[Any]:
    if isinstance(value, dict):
        # What is filed under numbers is a cache of batches, which fills as they are read.
        yield from _columns(tuple(part for key, part in value.items() if isinstance(key, str)))
    elif isinstance(value, tuple):
        for part in value:
            yield from _columns(part)
    elif isinstance(value, list):
        yield value
    elif (isinstance(value, np.ndarray) or keras.ops.is_tensor(value)) and len(value.shape):
        yield _batches.to_numpy(value)


def _is_an_order(column: Any) -> bool:
    """Row numbers, which a data set shuffles while its other columns stay."""
    is_whole = all(isinstance(number, int | np.integer) for number in column)
    return is_whole and sorted(column) == list(range(len(column)))


def _pipeline(dataset: Any, is_listed: bool = False) -> Config:
    """A `tf.data.Dataset`'s steps with their tensors and functions."""
    function, held, inputs = _internals.dataset_step(dataset)
    # `image_dataset_from_directory` lists its files and labels in a new order at every call.
    is_listed |= str(getattr(function, "__module__", "")).endswith("image_dataset_utils")
    tensors = {
        name: [part for part in keras.tree.flatten(parts) if _is_data(part)]
        for name, parts in held.items()
    }
    if is_listed and "tensors" in tensors:
        tensors["tensors"] = [_in_any_order(part.numpy()) for part in tensors["tensors"]]
    return {
        "class": type(dataset).__name__,
        "elements": str(dataset.element_spec),
        **tensors,
        "function": function,
        "inputs": [_pipeline(source, is_listed) for source in inputs],
    }


def _is_data(value: Any) -> bool:
    return _batches.is_array(value) and value.dtype.is_numpy_compatible
