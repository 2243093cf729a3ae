"""Hands the costly results of one trace of a TensorFlow function to a second trace of it.

A backward pass that is compiled by itself traces the forward pass again, and the compiler then
drops all that led to these results. TensorFlow's own way stores every intermediate map, and is
slower than no compiling at all.
"""

import contextvars
from collections.abc import Callable, Sequence

from keras_contrast import _backend
from keras_contrast._types import Tensor

Function = Callable[..., Sequence[Tensor]]
_handler = contextvars.ContextVar[Callable[[Tensor], Tensor]]("handler", default=lambda x: x)


def reusable(x: Tensor) -> Tensor:
    """`x`, marked as cheaper to keep for the backward pass than to compute again.

    It can differ in its last bits from what that pass computes, so never test the two for equality.
    """
    return _handler.get()(x) if _backend.NAME == "tensorflow" else x


def _handled(
    handler: Callable[[Tensor], Tensor], function: Function, arguments: Sequence[Tensor]
) -> Sequence[Tensor]:
    token = _handler.set(handler)
    try:
        return function(*arguments)
    finally:
        _handler.reset(token)


def keeping(function: Function) -> Callable[..., tuple[Sequence[Tensor], list[Tensor]]]:
    """A function that returns the results of `function`, and all that it marks as `reusable`."""

    def run(*arguments: Tensor) -> tuple[Sequence[Tensor], list[Tensor]]:
        kept: list[Tensor] = []

        def keep(x: Tensor) -> Tensor:
            kept.append(x)
            return x

        return _handled(keep, function, arguments), kept

    return run


def reusing(function: Function, kept: Sequence[Tensor]) -> Function:
    """`function` with all its derivatives, for the arguments and the paths that gave `kept`."""
    import tensorflow as tf

    def run(*arguments: Tensor) -> Sequence[Tensor]:
        waiting = list(kept)

        def kept_value_with_slope_of(x: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
            return tf.ensure_shape(waiting.pop(0), x.shape), tf.identity

        results = _handled(tf.custom_gradient(kept_value_with_slope_of), function, arguments)
        assert not waiting, "The two traces took different paths."
        return results

    return run
