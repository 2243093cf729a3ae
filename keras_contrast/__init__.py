"""Keras 3 layers and models that learn image features."""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

from keras_contrast import analysis, data, layers, models, optimizers, plots, solvers, training

if TYPE_CHECKING:
    from keras_contrast import estimators, scripts, tuning

__version__ = "0.1.0"
__all__ = [
    "analysis",
    "data",
    "estimators",
    "layers",
    "models",
    "optimizers",
    "plots",
    "scripts",
    "solvers",
    "training",
    "tuning",
]


def __getattr__(name: str) -> ModuleType:
    # Most programs never need these, two of which import scikit-learn and keras-tuner.
    if name in ("estimators", "scripts", "tuning"):
        return importlib.import_module(f"keras_contrast.{name}")
    raise AttributeError(f"module 'keras_contrast' has no attribute {name!r}")
