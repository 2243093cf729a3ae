"""Keras configs, less what differs between two objects that are alike."""

import inspect
import sys
from collections.abc import Mapping
from typing import Any

from keras_contrast._fingerprint.comparison import AT_DEFAULT
from keras_contrast._types import Config

# These tell where an object lives or what has been done with it, and not what it is.
_INCIDENTAL = {"name", "module", "registered_name", "shared_object_id"}
_INCIDENTAL |= {"build_config", "compile_config", "build_input_shape"}
_LAYER_REFERENCES = ("keras_history", "input_layers", "output_layers")


def is_installed(definition: Any) -> bool:
    """Whether a module, class or function belongs to a library, so that its name identifies it."""
    module = definition.__name__ if inspect.ismodule(definition) else definition.__module__ or ""
    file = getattr(sys.modules.get(module), "__file__", None) or ""
    is_known = module.partition(".")[0] in {"keras_contrast", *sys.stdlib_module_names}
    return is_known or "site-packages" in file or "dist-packages" in file


def noting_defaults(kind: Any, arguments: Config) -> Config:
    """`arguments` of a library's class, and the names of those that have their defaults."""
    if not (inspect.isclass(kind) and is_installed(kind)):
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
    value = tuple(value) if isinstance(value, list) else value
    return isinstance(value, str | int | float | tuple) and bool(value == default)


def without_names(config: Any, positions: Mapping[str, int], is_reference: bool = False) -> Any:
    """A config in which a functional model refers to its layers by position."""
    if isinstance(config, tuple | list):
        return [without_names(part, positions, is_reference) for part in config]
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
        key: without_names(
            part, positions if key == "inputs" else own, is_reference or key in _LAYER_REFERENCES
        )
        for key, part in config.items()
        if key not in _INCIDENTAL
    }
    return noting_defaults(getattr(module, str(kind), None), arguments)
