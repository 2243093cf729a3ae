"""Keras 3 layers and models that learn image features."""

import importlib
import sys
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING


def _is_the_command() -> bool:
    """Whether this process is `keras-contrast`, which must answer `--help` without Keras."""
    if sys.argv[0] == "-m":  # So it is while `python -m` looks for its module.
        return sys.orig_argv[-len(sys.argv)].removeprefix("-m") == __name__
    return Path(sys.argv[0]).name.removesuffix(".exe") == "keras-contrast"


if TYPE_CHECKING or not _is_the_command():
    # This registers every class for saving.
    from keras_contrast import analysis, data, layers, models, optimizers, plots, solvers, training
if TYPE_CHECKING:
    from keras_contrast import estimators, tuning

__version__ = "0.1.0"
__all__ = [
    "analysis",
    "data",
    "estimators",
    "layers",
    "models",
    "optimizers",
    "plots",
    "solvers",
    "training",
    "tuning",
]


def __getattr__(name: str) -> ModuleType:
    # Most programs never need `estimators` and `tuning`, which import scikit-learn and keras-tuner.
    if name in __all__:
        return importlib.import_module(f"keras_contrast.{name}")
    raise AttributeError(f"module 'keras_contrast' has no attribute {name!r}")
