"""The linear filter bank that both encoders start with."""

import math
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_contrast import _checks
from keras_contrast._fusion.fusing import fused
from keras_contrast._ops.convolution import conv
from keras_contrast._ops.paths import CONV_PATHS
from keras_contrast._ops.products import project
from keras_contrast._types import Array, Config, Shape, Tensor
from keras_contrast._weights import WeightOptions, fan_in_multiplier, scaled
from keras_contrast.layers import _connections
from keras_contrast.layers._bases import ImageLayer, window_counts


class Encoder(ImageLayer):
    """Outputs `_activate(_drive(x))`, where |activation| grows with |drive| in each channel."""

    def __init__(
        self,
        units: int | None = None,
        kernel_size: int | tuple[int, int] | None = None,
        *,
        filters: int | None = None,
        connections: Any = None,
        strides: int | tuple[int, int] = 1,
        padding: str = "valid",
        dilation_rate: int | tuple[int, int] = 1,
        implementation: str = "auto",
        seed: int | None = None,
        kernel_multiplier: float = 1.0,
        kernel_initializer: Any = None,
        kernel_regularizer: Any = None,
        kernel_constraint: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if units is not None and filters is not None:
            raise _checks.invalid("filters", filters, "None if `units` is given")
        name, count = ("units", units) if filters is None else ("filters", filters)
        self.units = self.filters = _checks.integer(name, count)
        self.kernel_size = None if kernel_size is None else _checks.pair("kernel_size", kernel_size)
        self.connections = _connections.parse(connections)
        self.strides = _checks.pair("strides", strides)
        self.dilation_rate = _checks.pair("dilation_rate", dilation_rate)
        if max(self.dilation_rate) > 1 and (max(self.strides) > 1 or kernel_size is None):
            expectation = "1 with `strides` above 1, or without a `kernel_size`"
            raise _checks.invalid("dilation_rate", dilation_rate, expectation)
        self.padding = _checks.choice("padding", padding, ("valid", "same"))
        self.implementation = _checks.choice("implementation", implementation, CONV_PATHS)
        self.seed = None if seed is None else _checks.integer("seed", seed, 0)
        self.kernel_multiplier = _checks.positive("kernel_multiplier", kernel_multiplier)
        self._kernel_options = WeightOptions(
            "kernel", kernel_initializer, kernel_regularizer, kernel_constraint
        )
        if self.kernel_size is None:
            self.input_spec = keras.InputSpec(min_ndim=2)
            self.supports_masking = True

    @property
    def _channels_first(self) -> bool:
        return self.kernel_size is not None and super()._channels_first

    @property
    def _window(self) -> tuple[int, int]:
        """The height and width of the input that one output depends on."""
        (height, width), (down, across) = self.kernel_size or (1, 1), self.dilation_rate
        return (height - 1) * down + 1, (width - 1) * across + 1

    def build(self, input_shape: Shape) -> None:
        self.compute_output_shape(input_shape)
        axis = 1 if self._channels_first else -1
        channels = input_shape[axis]
        if channels is None:
            raise _checks.invalid("input_shape", input_shape, "known along the channel axis")
        self.input_spec.axes = {axis: channels}
        self.connection_table = _connections.resolve(
            self.connections, channels, self.units, self.seed
        )
        window = self.kernel_size or ()
        fan_in = self.connection_table.sum(0) * math.prod(window)
        self._multiplier = self.kernel_multiplier * fan_in_multiplier(fan_in.max())

        def unit_variance_output(shape: Shape, dtype: str) -> Tensor:
            return scaled(keras.random.normal(shape, dtype=dtype, seed=seed), fan_in**-0.5)

        # An initializer draws its seed the way `keras.utils.set_random_seed` expects.
        seed = keras.initializers.RandomNormal(seed=self.seed).seed
        self._kernel = self._kernel_options.add_to(
            self, (*window, channels, self.units), self._kernel_scale, unit_variance_output
        )

    @property
    def _kernel_scale(self) -> Array:
        return self.connection_table * self._multiplier

    @property
    def kernel(self) -> Tensor:
        """The kernel in effect, laid out as in `Dense` or `Conv2D`; zero where unconnected."""
        return scaled(self._kernel, self._kernel_scale)

    def set_kernel(self, kernel: Any) -> None:
        """Make `kernel` the kernel in effect, except at absent connections."""
        kernel = ops.convert_to_numpy(kernel)
        if kernel.shape != tuple(self._kernel.shape):
            raise _checks.invalid("kernel.shape", kernel.shape, str(tuple(self._kernel.shape)))
        self._kernel.assign(kernel * self.connection_table / self._multiplier)

    def _filter(self, x: Tensor, kernel: Tensor) -> Tensor:
        kernel = ops.cast(kernel, self.compute_dtype)
        if self.kernel_size is None:
            return project(x, kernel)
        self.compute_output_shape(self._shape_from_last(tuple(x.shape)))
        if max(self.dilation_rate) > 1:
            return ops.conv(x, kernel, 1, self.padding, "channels_last", self.dilation_rate)
        return conv(x, kernel, strides=self.strides, padding=self.padding, path=self.implementation)

    def _drive(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def _activate(self, drive: Tensor) -> Tensor:
        raise NotImplementedError

    def call(self, inputs: Tensor) -> Tensor:
        return self.call_on_winners(inputs, lambda drive: drive)

    def call_on_winners(self, inputs: Tensor, select: Callable[[Tensor], Tensor]) -> Tensor:
        """Like `call`, but activating only what `select` keeps of the drive, such as its maxima."""

        def encode(x: Tensor) -> Tensor:
            drive = select(self._from_last(self._drive(self._to_last(x))))
            return self._from_last(self._activate(self._to_last(drive)))

        return fused(self, encode, inputs, self.compute_output_shape(tuple(inputs.shape)))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        if self.kernel_size is None:
            return (*input_shape[:-1], self.units)
        shape = self._shape_to_last(input_shape)
        window = self._window if self.padding == "valid" else (1, 1)
        sides = window_counts("kernel_size", shape[1:3], window, self.strides)
        return self._shape_from_last((shape[0], *sides, self.units))

    def save_own_variables(self, store: Any) -> None:
        super().save_own_variables(store)
        if self.built:
            store["connections"] = self.connection_table.astype("uint8")

    def load_own_variables(self, store: Any) -> None:
        saved = {key: store[key] for key in store.keys()}  # noqa: SIM118 (no `__iter__`)
        table = saved.pop("connections", None)
        if self.built and table is not None and not np.array_equal(table, self.connection_table):
            raise ValueError(
                f"These weights were saved with another connection table than {self.name}'s. "
                "Give the layer the same `connections` and `seed`, or load the whole model."
            )
        super().load_own_variables(saved)

    def get_config(self) -> Config:
        table = self.connections
        return {
            **super().get_config(),
            "units": self.units,
            "kernel_size": self.kernel_size,
            "connections": table.astype(int).tolist() if isinstance(table, np.ndarray) else table,
            "strides": self.strides,
            "padding": self.padding,
            "dilation_rate": self.dilation_rate if max(self.dilation_rate) > 1 else 1,
            "implementation": self.implementation,
            "seed": self.seed,
            "kernel_multiplier": self.kernel_multiplier,
            **self._kernel_options.get_config(),
        }
