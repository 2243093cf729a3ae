"""Holding a layer's input to the scale of the pixels that it learned from."""

from collections.abc import Iterable, Iterator
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_contrast import _backend, _internals
from keras_contrast._ops.precision import widen
from keras_contrast._saving import serializable
from keras_contrast._types import Array, Tensor

_WHITES = {"uint8": 255.0, "uint16": 65535.0}
# Noise and resampling take a picture this share of the way past black or white.
_OVERSHOOT = 0.5
# Another scale differs by 255 times, less what the pictures themselves differ by.
_BRIGHTER, _DARKER = 20, 200


class PixelReader(keras.layers.Layer):
    """A layer that may be the first to see a model's pixels, and then remembers their scale.

    The numbers named in `_notes` are saved beside the weights, and are zero if a file lacks them.

    Attributes:
        _peak: The largest magnitude that it learned from, or zero if it takes anything.
        _white: 1, 255 or 65,535, or zero if what it learned from was on none of those scales.
        _binary: Whether it learned from zeros and ones, which integers may then hold too.
    """

    _notes: tuple[str, ...] = ("_peak", "_white", "_binary")
    _peak = _white = _binary = 0.0

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self._peak:
            if args:
                args = (self.on_learned_scale(args[0]), *args[1:])
            else:
                kwargs["inputs"] = self.on_learned_scale(kwargs["inputs"])
        return super().__call__(*args, **kwargs)

    def stateless_call(self, *args: Any, **kwargs: Any) -> Any:
        """JAX trains and predicts through this, which passes by `__call__`."""
        if len(args) > 2:
            args = (*args[:2], self.on_learned_scale(args[2]), *args[3:])
        return super().stateless_call(*args, **kwargs)

    @property
    def knows_scale(self) -> bool:
        return bool(self._peak)

    def forget_scale(self) -> None:
        self._peak = self._white = self._binary = 0.0

    def copy_scale(self, other: "PixelReader") -> None:
        self._peak, self._white, self._binary = other._peak, other._white, other._binary

    def learning_scale(self, batches: Iterable[Array]) -> Iterator[Array]:
        """Pass on `batches`, and after the last remember their scale if they were images."""
        low = high = typed = 0.0
        whole = True
        for x in batches:
            if x.ndim == 4 and x.size:
                low, high = min(low, float(x.min())), max(high, float(x.max()))
                typed = max(typed, _WHITES.get(x.dtype.name, 0))
                whole = whole and np.array_equal(x, np.round(x))
            yield x
        self._peak, self._white = max(high, -low), typed or _white_of(low, high, whole)
        self._binary = float(whole and self._white == 1)

    def on_learned_scale(self, inputs: Any) -> Tensor:
        """Integer pictures converted, and floats as they are unless they must be refused."""
        if not self._peak or isinstance(inputs, keras.KerasTensor) or _internals.infers_shapes():
            return inputs
        typed = _WHITES.get(keras.backend.standardize_dtype(getattr(inputs, "dtype", None)))
        x = widen(ops.convert_to_tensor(inputs))
        if self._white:
            typed = None if self._binary else typed
            x = x / ((typed or self._white_by_values(ops.stop_gradient(x))) / self._white)
        wrong = self._is_on_another_scale(ops.stop_gradient(x))
        return _backend.refused_if(wrong, x, self.scale_rule())

    def _white_by_values(self, x: Tensor) -> Tensor:
        """Keras casts a `Sequential`'s input to floats, so whole numbers must tell their type."""
        high = _largest(x)
        eight_bits = high <= _WHITES["uint8"]
        if self._white == _WHITES["uint16"]:
            differs = ops.logical_and(eight_bits, high < self._peak / _DARKER)
        else:
            differs = high > (1 + _OVERSHOOT) * self._white
        is_whole = _largest(ops.abs(x - ops.abs(ops.round(x)))) == 0
        white = ops.where(eight_bits, *_WHITES.values())
        return ops.cast(ops.where(ops.logical_and(is_whole, differs), white, self._white), x.dtype)

    def _is_on_another_scale(self, x: Tensor) -> Tensor:
        spread = ops.max(x, initial=-np.inf) - ops.min(x, initial=np.inf)
        too_bright = spread > _BRIGHTER * max(self._peak, self._white)
        if not self._white:
            return too_bright
        # A dark picture from a file still has whole grey levels, and a lone one in [0, 1] may be
        # as dark as it likes.
        levels = x * (_WHITES["uint16"] / self._white)
        signs = [
            _largest(x) < self._peak / _DARKER,
            _largest(-x) == 0,
            _largest(ops.abs(levels - ops.round(levels))) > 0.01,
            ops.sum(ops.ones(ops.shape(x)[:1])) > float(self._white == 1),
        ]
        return ops.logical_or(too_bright, ops.all(ops.stack(signs)))

    def scale_rule(self) -> str:
        integers = ", or integers of 8 or 16 bits" if self._white else ""
        return (
            f"The input of {self.name} must be finite and on the scale that it learned from: "
            f"values that reach about {self._peak:.4g}{integers}. Rescale the images to match."
        )

    def save_own_variables(self, store: Any) -> None:
        super().save_own_variables(store)
        for name in self._notes:
            if value := getattr(self, name):
                store[name] = np.array([value], "float64")

    def load_own_variables(self, store: Any) -> None:
        saved = {key: store[key] for key in store.keys()}  # noqa: SIM118 (no `__iter__`)
        notes = {name: float(saved.pop(name, [0])[0]) for name in self._notes}
        super().load_own_variables(saved)
        for name, value in notes.items():
            setattr(self, name, value)


@serializable
class PixelScale(PixelReader):
    """Only holds its input to the scale, for layers above it that cannot."""

    def call(self, inputs: Tensor) -> Tensor:
        return inputs


def _white_of(low: float, high: float, whole: bool) -> float:
    """The scale of pictures with these extremes, or zero. Whole numbers do not overshoot."""
    reach = 1 if whole and not low else 1 + _OVERSHOOT
    white = next((white for white in (1.0, *_WHITES.values()) if high <= reach * white), 0.0)
    # Sparse pictures, once standardised, reach only a little below zero and a few units above.
    is_standardised = low < 0 and 1 + _OVERSHOOT < high < white / _BRIGHTER
    return 0.0 if is_standardised or -low >= _OVERSHOOT * high else white


def _largest(x: Tensor) -> Tensor:
    return ops.max(x, initial=0.0)


def refuse_nan(model: keras.layers.Layer, outputs: Any) -> Any:
    """`outputs` in NumPy. Code that XLA compiled cannot raise, and answers a wrong scale by NaN."""
    for layer in _internals.parts(model):
        reads = isinstance(layer, PixelReader) and layer.knows_scale
        if reads and any(np.isnan(part).any() for part in keras.tree.flatten(outputs)):
            raise ValueError(f"{model.name} gave NaN. {layer.scale_rule()}")
    return outputs
