from typing import Any

import numpy as np
from keras import ops

from keras_contrast import _batches, _checks
from keras_contrast._ops.precision import widen
from keras_contrast._ops.products import project
from keras_contrast._ops.shrinkage import GainedShrinkage
from keras_contrast._saving import serializable
from keras_contrast._types import Config, Shape, Tensor
from keras_contrast._weights import WeightOptions, fan_in_multiplier, scaled
from keras_contrast.layers.encoder import Encoder
from keras_contrast.layers.smooth_shrink import BETA_RANGE, SmoothShrink


@serializable
class LISTAEncoder(Encoder):
    """Filters, shrinkage and lateral inhibition: a few learned steps of a sparse coder.

    With `A = x·W`: `z₀ = sh(A)`, `zₜ₊₁ = sh(A − zₜ @ S)`, and the output is `z` after `steps`.
    `sh` is a `SmoothShrink`, and `S` acts across channels at each position. One step is
    Eqs. 6 and 7 of Jarrett et al.

    Without `kernel_size` the layer acts on the last axis like `Dense`; with one, on images
    like `Conv2D`.

    Args:
        units: The number of output channels.
        kernel_size: The window of the convolution, or `None` for the dense form.
        filters: `Conv2D`'s name for `units`. Give one of the two.
        steps: Rounds of inhibition. With 0 the output is `sh(A)`.
        connections: A fan-in, which draws a table that uses the inputs about equally, or a
            boolean `(in_channels, units)` table. Readable as `connection_table` once built.
        self_inhibition: Whether the diagonal of `S` has an effect.
        threshold: The initial threshold of the shrinkage.
        beta: The initial sharpness of the shrinkage.
        strides: As in `Conv2D`.
        padding: `"valid"` or `"same"`.
        dilation_rate: As in `Conv2D`, and only with `strides=1`.
        data_format: `"channels_last"` or `"channels_first"`.
        implementation: `"auto"`, or `"direct"`, `"patches"` or `"fourier"` to force one.
        seed: Seeds the default filters and the table.
        kernel_multiplier: A fixed factor between the stored kernel and the one in effect. It
            scales Adam's steps, so a value below 1 suits filters that should end up short.
        kernel_initializer: Sets `kernel`; by default to Gaussian filters of about unit length.
        kernel_regularizer: Regularizer of `kernel`.
        kernel_constraint: Constraint on `kernel`.
        inhibition_initializer: Sets `inhibition`.
        inhibition_regularizer: Regularizer of `inhibition`.
        inhibition_constraint: Constraint on `inhibition`.

    Examples:
        >>> encoder = LISTAEncoder(16, 5, connections=2)
        >>> tuple(encoder(np.zeros((1, 12, 12, 3))).shape)
        (1, 8, 8, 16)
    """

    def __init__(
        self,
        units: int | None = None,
        kernel_size: int | tuple[int, int] | None = None,
        *,
        filters: int | None = None,
        steps: int = 1,
        connections: Any = None,
        self_inhibition: bool = False,
        threshold: float = 0.3,
        beta: float = 10.0,
        strides: int | tuple[int, int] = 1,
        padding: str = "valid",
        dilation_rate: int | tuple[int, int] = 1,
        data_format: str | None = None,
        implementation: str = "auto",
        seed: int | None = None,
        kernel_multiplier: float = 1.0,
        kernel_initializer: Any = None,
        kernel_regularizer: Any = None,
        kernel_constraint: Any = None,
        inhibition_initializer: Any = "zeros",
        inhibition_regularizer: Any = None,
        inhibition_constraint: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            units,
            kernel_size,
            filters=filters,
            connections=connections,
            strides=strides,
            padding=padding,
            dilation_rate=dilation_rate,
            data_format=data_format,
            implementation=implementation,
            seed=seed,
            kernel_multiplier=kernel_multiplier,
            kernel_initializer=kernel_initializer,
            kernel_regularizer=kernel_regularizer,
            kernel_constraint=kernel_constraint,
            **kwargs,
        )
        self.steps = _checks.integer("steps", steps, 0)
        self.self_inhibition = bool(self_inhibition)
        self.shrink = SmoothShrink(
            threshold,
            beta,
            data_format="channels_last",
            dtype=self.dtype_policy,
            trainable=self.trainable,
            name="shrink",
        )
        self._inhibition_options = WeightOptions(
            "inhibition", inhibition_initializer, inhibition_regularizer, inhibition_constraint
        )

    @classmethod
    def from_dictionary(
        cls, dictionary: Any, l1: float, steps: int = 1, **kwargs: Any
    ) -> "LISTAEncoder":
        """A built dense layer that is ISTA on `‖x − z @ dictionary‖² + l1 · ‖z‖₁`, from zero.

        `z₀` is ISTA's first iterate, so the output is its iterate number `steps + 1`.

        Args:
            dictionary: `(atoms, features)`. Convolutional codes also compete across positions,
                which `S` cannot express: see `UnrolledLISTA.from_dictionary`.
            l1: The weight of the penalty.
            steps: Rounds of inhibition.
            **kwargs: Further arguments of the layer, such as `name`, or a gentler `beta`.

        Examples:
            >>> encoder = LISTAEncoder.from_dictionary([[10.0]], l1=2)
            >>> round(ops.convert_to_numpy(encoder(np.ones((1, 1)))).item(), 4)
            0.09
        """
        atoms = _batches.to_numpy(dictionary)
        if atoms.ndim != 2:
            raise ValueError(
                "`dictionary` must be (atoms, features). Flatten atoms that stand for patches, or "
                f"use UnrolledLISTA to convolve. Received: dictionary.shape={atoms.shape}"
            )
        if np.iscomplexobj(atoms) or not np.isfinite(atoms).all() or not atoms.any():
            raise ValueError("`dictionary` must hold finite real numbers, not all of them zero.")
        atoms = atoms.astype("float64")
        step = np.linalg.norm(atoms, 2) ** -2
        layer = cls(
            len(atoms),
            steps=steps,
            self_inhibition=True,
            threshold=step * _checks.number("l1", l1) / 2,
            **{"beta": BETA_RANGE[1], **kwargs},
        )
        layer.build((None, atoms.shape[1]))
        layer.set_kernel(step * atoms.T)
        layer.set_inhibition(step * atoms @ atoms.T - np.eye(len(atoms)))
        return layer

    def build(self, input_shape: Shape) -> None:
        super().build(input_shape)
        allowed = 1 - np.eye(self.units) * (not self.self_inhibition)
        self._inhibition_scale = allowed * fan_in_multiplier(self.units)
        self._inhibition = self._inhibition_options.add_to(
            self, (self.units, self.units), self._inhibition_scale
        )
        self._inhibition.trainable = self.trainable and self.steps > 0
        self.shrink.build((None, self.units))

    @property
    def inhibition(self) -> Tensor:
        """The `(units, units)` matrix `S` in effect."""
        return scaled(self._inhibition, self._inhibition_scale)

    def set_inhibition(self, inhibition: Any) -> None:
        """Make `inhibition` the `S` in effect, except on a diagonal that has none."""
        inhibition, shape = _batches.to_numpy(inhibition), (self.units, self.units)
        if inhibition.shape != shape:
            raise _checks.invalid("inhibition.shape", inhibition.shape, str(shape))
        stored = inhibition / fan_in_multiplier(self.units)
        self._inhibition.assign(stored * (self._inhibition_scale > 0))

    @property
    def threshold(self) -> Tensor:
        """The thresholds of the shrinkage."""
        return self.shrink.threshold

    @property
    def beta(self) -> Tensor:
        """The sharpness of the shrinkage."""
        return self.shrink.beta

    def _drive(self, x: Tensor) -> Tensor:
        shrink = GainedShrinkage(self.threshold, self.beta)
        gain = shrink.gain
        filtered = drive = self._filter(x, widen(self.kernel) * gain)
        # Negating the small matrix spares the gradient a pass over the maps.
        lateral = ops.cast(-widen(self.inhibition) * gain / gain[:, None], self.compute_dtype)
        for _ in range(self.steps):
            codes = ops.cast(shrink.keeping_gain(drive), self.compute_dtype)
            drive = filtered + project(codes, lateral)
        return drive

    def _activate(self, drive: Tensor) -> Tensor:
        return GainedShrinkage(self.threshold, self.beta).removing_gain(drive)

    def get_config(self) -> Config:
        shrink = self.shrink.get_config()
        return {
            **super().get_config(),
            "steps": self.steps,
            "self_inhibition": self.self_inhibition,
            "threshold": shrink["threshold"],
            "beta": shrink["beta"],
            **self._inhibition_options.get_config(),
        }
