import functools
import math
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_contrast import _backend, _checks, _sparse
from keras_contrast._ops.shrinkage import reflect
from keras_contrast._saving import serializable
from keras_contrast._types import Array, Config, Shape, Tensor
from keras_contrast._weights import WeightOptions, add_constant_weight
from keras_contrast.layers._bases import ImageLayer

# Step sizes must grow severalfold while the filters move by a little. Saved weights depend on this.
_STEP_PACE = 8.0


@serializable
class UnrolledLISTA(ImageLayer):
    """Learned steps of a sparse coder, with exact zeros and a decoder.

    From `z = 0`, step k is `z ← soft(z + sₖ·Aₖ(x − Bₖz), sₖ·tₖ)`. `Bₖ` builds a signal from codes,
    `Aₖ` takes inner products with a second bank of atoms, `sₖ` is a step size and `tₖ` holds a
    threshold for each unit. All four are learned. `B₀`, which meets only zeros, is the decoder.
    The layer starts as ISTA on one bank of atoms: see `from_dictionary`.

    Without `kernel_size` it acts on the last axis like `Dense`. With one it is convolutional, on
    images or on signals `(n, t, channels)`, and codes at different positions compete.

    Args:
        units: The number of atoms.
        kernel_size: The extent of an atom, or `None` for the dense form.
        steps: The number of steps.
        strides: The distance between neighbouring codes.
        tied: Whether all steps share one `A` and one `B`.
        padding: `"valid"`, or `"full"` to let atoms overhang the border.
        threshold: The initial `tₖ`, which is half of the `l1` that the layer starts to solve for.
        seed: For the default atoms, which are Gaussian noise of about unit length.
        kernel_initializer: Draws the bank that all start from, laid out as in `Dense` or `Conv2D`.
        kernel_regularizer: Regularizer of each bank, in that layout.
        kernel_constraint: Constraint on each bank, in that layout.

    Examples:
        >>> layer = UnrolledLISTA(8, 4, steps=3, strides=2)
        >>> codes = layer(np.zeros((1, 12, 12, 3)))
        >>> tuple(codes.shape), tuple(layer.decode(codes).shape)
        ((1, 5, 5, 8), (1, 12, 12, 3))
    """

    def __init__(
        self,
        units: int,
        kernel_size: int | tuple[int, ...] | None = None,
        *,
        steps: int = 10,
        strides: int | tuple[int, ...] = 1,
        tied: bool = False,
        padding: str = "valid",
        threshold: float = 0.1,
        seed: int | None = None,
        kernel_initializer: Any = None,
        kernel_regularizer: Any = None,
        kernel_constraint: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.units = _checks.integer("units", units)
        self.kernel_size = None if kernel_size is None else _extent("kernel_size", kernel_size)
        self.steps = _checks.integer("steps", steps)
        self.strides = _extent("strides", strides)
        self.tied = bool(tied)
        self.padding = _checks.choice("padding", padding, ("valid", "full"))
        self.seed = None if seed is None else _checks.integer("seed", seed, 0)
        self._initial_threshold = _checks.number("threshold", threshold)
        self._kernel_options = WeightOptions(
            "kernel", kernel_initializer, kernel_regularizer, kernel_constraint
        )
        self.input_spec = keras.InputSpec(min_ndim=2)
        self.supports_masking = kernel_size is None

    @classmethod
    def from_dictionary(
        cls, dictionary: Any, l1: Any, steps: int = 10, **kwargs: Any
    ) -> "UnrolledLISTA":
        """A built layer that takes `steps` steps of ISTA on `‖x − decode(z)‖² + l1·‖z‖₁`.

        Args:
            dictionary: `(atoms, features)`, `(atoms, k, channels)` or `(atoms, height, width,
                channels)`, as in `solvers.sparse_code`.
            l1: The penalty, or one for each atom.
            steps: The number of steps.
            **kwargs: Further arguments of the layer, such as `strides` and `padding`.
        """
        atoms, penalties = (np.asarray(ops.convert_to_numpy(a)) for a in (dictionary, l1))
        if atoms.ndim not in (2, 3, 4) or not atoms.size:
            raise _checks.invalid("dictionary.shape", atoms.shape, "2, 3 or 4 positive sizes")
        if np.iscomplexobj(atoms) or not np.isfinite(atoms).all() or not atoms.any():
            raise ValueError("`dictionary` must hold finite real numbers, not all of them zero.")
        valid = np.isfinite(penalties) & (penalties >= 0)
        if penalties.shape not in ((), atoms.shape[:1]) or not valid.all():
            raise _checks.invalid("l1", l1, "a non-negative number, or one for each atom")
        window = atoms.shape[1:-1]
        layer = cls(len(atoms), window or None, steps=steps, **kwargs)
        layer.build(layer._shape_from_last((None, *(None for _ in window), atoms.shape[-1])))
        kernel = ops.convert_to_tensor(np.moveaxis(atoms, 0, -1).copy(), layer.variable_dtype)
        layer._kernels.assign(ops.stack([kernel] * layer._kernels.shape[0]))
        layer._log_steps.assign(layer._safe_log_steps(kernel))
        layer._thresholds.assign(np.full(layer._thresholds.shape, penalties / 2))
        return layer

    def build(self, input_shape: Shape) -> None:
        self.compute_output_shape(input_shape)
        *_, channels = self._shape_to_last(input_shape)
        if channels is None:
            raise _checks.invalid("input_shape", input_shape, "known along the channel axis")
        bank = (*self._window(len(input_shape)), channels, self.units)
        options = self._kernel_options
        draw = options.initializer or keras.initializers.RandomNormal(
            stddev=math.prod(bank[:-1]) ** -0.5, seed=self.seed
        )

        @functools.cache
        def first() -> list[Array]:
            # TensorFlow cannot start a weight from a tensor that a compiled step has captured.
            with _backend.outside_trace():
                kernel = ops.cast(draw(bank, dtype=self.variable_dtype), self.variable_dtype)
                copies = 2 if self.tied else 2 * self.steps
                values = ops.stack([kernel] * copies), self._safe_log_steps(kernel)
                return list(map(ops.convert_to_numpy, values))

        # In one variable, the decoder is no cause for Keras to warn of missing gradients.
        self._kernels = self.add_weight(
            name="kernels",
            shape=(2 if self.tied else 2 * self.steps, *bank),
            initializer=lambda shape, dtype: ops.convert_to_tensor(first()[0], dtype),
            regularizer=options.regularizer and _EachBankRegularizer(options.regularizer),
            constraint=options.constraint and _EachBankConstraint(options.constraint),
            autocast=False,
        )
        self._log_steps = self.add_weight(
            name="log_steps",
            shape=(self.steps,),
            initializer=lambda shape, dtype: ops.convert_to_tensor(first()[1], dtype),
            autocast=False,
        )
        self._thresholds = add_constant_weight(
            self, "thresholds", self._initial_threshold, (self.steps, self.units)
        )

    @property
    def dictionary(self) -> Tensor:
        """The atoms of the decoder, laid out as in `from_dictionary`."""
        return ops.moveaxis(self._kernels[0], -1, 0)

    @property
    def step_sizes(self) -> Tensor:
        """`sₖ`, of shape `(steps,)`."""
        return ops.exp(_STEP_PACE * self._log_steps)

    @property
    def thresholds(self) -> Tensor:
        """`tₖ`, of shape `(steps, units)`."""
        return reflect(ops.convert_to_tensor(self._thresholds))

    def decode(self, codes: Tensor, size: tuple[int, ...] | None = None) -> Tensor:
        """The signals that `codes` stand for, as a differentiable tensor.

        Args:
            codes: What the layer returns.
            size: The signals' height and width, or length. It is needed only if `strides` does
                not divide it evenly, since several sizes then have codes of one shape.
        """
        if not self.built:
            raise ValueError(f"{self.name} must be built or called before `decode`.")
        # Through `__call__`, a functional model keeps track of the weights.
        return self(codes, decode=True, size=size)

    def call(self, inputs: Tensor, decode: bool = False, size: Shape | None = None) -> Tensor:
        self._check_channels(tuple(inputs.shape), decode)
        x = self._to_last(inputs)
        if decode:
            decoder = self._operator(ops.cast(self.dictionary, self.compute_dtype))
            return self._from_last(decoder.synthesize(x, size))
        self.compute_output_shape(tuple(inputs.shape))
        codes = None
        thresholds = ops.unstack(ops.cast(self.thresholds, self.compute_dtype))
        for (synthesis, analysis, step), threshold in zip(self._stages(), thresholds, strict=True):
            fit = _sparse.LeastSquares(self._operator(synthesis), x, None, self._operator(analysis))
            codes = _sparse.proximal_step(codes, fit, _sparse.L1(threshold), step)
        return self._from_last(codes)

    def _stages(self) -> list[tuple[Tensor, Tensor, Tensor]]:
        """The atoms of `Bₖ`, those of `Aₖ`, and `sₖ`, for each step."""
        banks = ops.unstack(ops.moveaxis(ops.cast(self._kernels, self.compute_dtype), -1, 1))
        banks = list(banks) * (self.steps if self.tied else 1)
        sizes = ops.unstack(ops.cast(self.step_sizes, self.compute_dtype))
        return list(zip(banks[::2], banks[1::2], sizes, strict=True))

    def _operator(self, atoms: Tensor) -> _sparse.Matrix | _sparse.Convolution:
        return _sparse.operator_for(atoms, self.padding, self.strides)

    def _safe_log_steps(self, kernel: Tensor) -> Tensor:
        bound = self._operator(ops.moveaxis(kernel, -1, 0)).squared_norm_bound()
        # Zero atoms have no step that is too long.
        bound = ops.where(bound > 1e-20, bound, 1.0)
        return ops.stack([-ops.log(bound) / _STEP_PACE] * self.steps)

    def _window(self, ndim: int) -> tuple[int, ...]:
        """The extent of an atom, for inputs with `ndim` axes."""
        if self.kernel_size is None:
            return ()
        if ndim not in (3, 4):
            raise _checks.invalid("inputs.ndim", ndim, "3 for signals or 4 for images")
        for name, extent in (("kernel_size", self.kernel_size), ("strides", self.strides)):
            if isinstance(extent, tuple) and len(extent) != ndim - 2:
                raise _checks.invalid(name, extent, f"one integer, or a tuple of {ndim - 2}")
        return tuple(int(taps) for taps in np.broadcast_to(self.kernel_size, ndim - 2))

    def _check_channels(self, shape: Shape, decode: bool) -> None:
        expected = self._kernels.shape[-1 if decode else -2]
        rank = len(shape) if self.kernel_size is None else len(self._kernels.shape) - 1
        if len(shape) != rank or self._shape_to_last(shape)[-1] != expected:
            name = "codes.shape" if decode else "inputs.shape"
            raise _checks.invalid(name, shape, f"of {rank} axes, with {expected} channels")

    @property
    def _channels_first(self) -> bool:
        return self.kernel_size is not None and super()._channels_first

    def _to_last(self, x: Tensor) -> Tensor:
        x = ops.cast(x, self.compute_dtype)
        return ops.moveaxis(x, 1, -1) if self._channels_first else x

    def _from_last(self, x: Tensor) -> Tensor:
        return ops.moveaxis(x, -1, 1) if self._channels_first else x

    def _shape_to_last(self, shape: Shape) -> Shape:
        return (shape[0], *shape[2:], shape[1]) if self._channels_first else tuple(shape)

    def _shape_from_last(self, shape: Shape) -> Shape:
        return (shape[0], shape[-1], *shape[1:-1]) if self._channels_first else shape

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        if self.kernel_size is None:
            return (*input_shape[:-1], self.units)
        batch, *sides, _ = self._shape_to_last(input_shape)
        atom = np.zeros((1, *self._window(len(input_shape)), 1))
        counts = _sparse.Convolution(atom, self.padding, self.strides).code_size(tuple(sides))
        if any(count is not None and count < 1 for count in counts):
            limit = "no larger than the input, " + "×".join(map(str, sides))
            raise _checks.invalid("kernel_size", self.kernel_size, limit)
        return self._shape_from_last((batch, *counts, self.units))

    def compute_output_spec(
        self, inputs: Tensor, decode: bool = False, size: Shape | None = None
    ) -> keras.KerasTensor:
        self._check_channels(inputs.shape, decode)
        if not decode:
            return keras.KerasTensor(self.compute_output_shape(inputs.shape), self.compute_dtype)
        *leading, _ = self._shape_to_last(inputs.shape)
        *window, channels, _ = self._kernels.shape[1:]
        strides = np.broadcast_to(self.strides, len(window)).tolist() if window else []
        for axis, (taps, stride) in enumerate(zip(window, strides, strict=True), 1):
            overhang = max(taps - stride, 0) if self.padding == "full" else 0
            natural = leading[axis] and (leading[axis] - 1) * stride + taps - 2 * overhang
            leading[axis] = size[axis - 1] if size else natural
        return keras.KerasTensor(self._shape_from_last((*leading, channels)), self.compute_dtype)

    def get_config(self) -> Config:
        return {
            **super().get_config(),
            "units": self.units,
            "kernel_size": self.kernel_size,
            "steps": self.steps,
            "strides": self.strides,
            "tied": self.tied,
            "padding": self.padding,
            "threshold": self._initial_threshold,
            "seed": self.seed,
            **self._kernel_options.get_config(),
        }


def _extent(name: str, value: Any) -> int | tuple[int, ...]:
    sizes = tuple(value) if isinstance(value, list | tuple) else (value,)
    if len(sizes) not in (1, 2) or not all(_checks.is_integer(n) and n > 0 for n in sizes):
        raise _checks.invalid(name, value, "a positive integer, or a tuple of one or two")
    return int(value) if _checks.is_integer(value) else tuple(map(int, sizes))


class _EachBankRegularizer(keras.regularizers.Regularizer):
    def __init__(self, regularizer: Any) -> None:
        self.regularizer = regularizer

    def __call__(self, banks: Tensor) -> Tensor:
        return sum(map(self.regularizer, ops.unstack(ops.convert_to_tensor(banks))))


class _EachBankConstraint(keras.constraints.Constraint):
    def __init__(self, constraint: Any) -> None:
        self.constraint = constraint

    def __call__(self, banks: Tensor) -> Tensor:
        return ops.stack(list(map(self.constraint, ops.unstack(ops.convert_to_tensor(banks)))))
