"""Optimisers that Keras lacks."""

import math
from typing import Any

import keras
from keras import ops

from keras_contrast import _checks, _internals
from keras_contrast._batches import to_numpy
from keras_contrast._saving import serializable
from keras_contrast._types import Config, Tensor

__all__ = ["Rprop"]


def _refuse_change(learning_rate: Any) -> None:
    expected = "one number, as Rprop adapts each step itself. Use `max_step` or another optimiser"
    raise _checks.invalid("learning_rate", learning_rate, expected)


@serializable
class Rprop(keras.optimizers.Optimizer):
    """Resilient backpropagation: each weight has a step size, and only the gradient's sign counts.

    A step grows while its gradient keeps its sign. When the sign flips, the last step is taken
    back and the size shrinks (Riedmiller and Braun, 1993). Signs of minibatch gradients flip
    at random, so train on the whole set at once: `batch_size=len(x)`. The defaults are those of
    Gutmann and Hyvärinen.

    Args:
        learning_rate: The first step size. Schedules and later changes are refused.
        increase: The factor on a step whose gradient kept its sign; at least 1.
        decrease: The factor on a step whose gradient flipped; between 0 and 1.
        min_step: The smallest step.
        max_step: The largest step.
        **kwargs: The arguments of every Keras optimiser.

    Examples:
        >>> weight = keras.Variable([1.0, 1.0])
        >>> _ = Rprop(0.25).apply([ops.array([300.0, -0.001])], [weight])
        >>> weight.numpy()
        array([0.75, 1.25], dtype=float32)
    """

    def __init__(
        self,
        learning_rate: float = 0.01,
        *,
        increase: float = 1.2,
        decrease: float = 0.5,
        min_step: float = 1e-4,
        max_step: float = 2.0,
        name: str = "rprop",
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate=learning_rate, name=name, **kwargs)
        self.increase = _checks.number("increase", increase, 1)
        self.decrease = _checks.number("decrease", _checks.positive("decrease", decrease), 0, 1)
        self.min_step = _checks.positive("min_step", min_step)
        self.max_step = _checks.number("max_step", max_step, self.min_step)
        self._schedule = learning_rate if callable(learning_rate) else None

    @property
    def learning_rate(self) -> Tensor:
        """The first step size."""
        return super().learning_rate

    @learning_rate.setter
    def learning_rate(self, value: Any) -> None:
        if callable(value) or (
            to_numpy(self.iterations)
            and not math.isclose(value, to_numpy(self.learning_rate), rel_tol=1e-6)
        ):
            _refuse_change(value)
        keras.optimizers.Optimizer.learning_rate.fset(self, value)

    def build(self, variables: list[keras.Variable]) -> None:
        if not self.built:
            super().build(variables)
            self._signs, self._steps = self.add_optimizer_variables(variables, ["sign", "step"])

    def update_step(
        self, gradient: Tensor, variable: keras.Variable, learning_rate: Tensor
    ) -> None:
        # Not in `__init__`, so that a model saved with a schedule loads.
        if self._schedule is not None:
            _refuse_change(self._schedule)
        index = _internals.variable_index(self, variable)
        last_sign, last_step = (ops.convert_to_tensor(v[index]) for v in (self._signs, self._steps))
        sign = ops.sign(ops.cast(ops.convert_to_tensor(gradient, sparse=False), variable.dtype))
        agreement = sign * last_sign
        step = ops.where(
            ops.equal(last_step, 0), ops.cast(learning_rate, variable.dtype), last_step
        )
        step = ops.where(agreement > 0, step * self.increase, step)
        step = ops.where(agreement < 0, step * self.decrease, step)
        step = ops.clip(step, self.min_step, self.max_step)
        sign = ops.where(agreement < 0, ops.zeros_like(sign), sign)
        self.assign_sub(variable, ops.where(agreement < 0, -last_sign * last_step, sign * step))
        self.assign(self._signs[index], sign)
        self.assign(self._steps[index], step)

    def get_config(self) -> Config:
        return {
            **super().get_config(),
            "increase": self.increase,
            "decrease": self.decrease,
            "min_step": self.min_step,
            "max_step": self.max_step,
        }
