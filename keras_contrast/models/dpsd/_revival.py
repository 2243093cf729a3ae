"""Giving revived units the weights and the optimiser state of a typical live one."""

import math
from typing import Any

import keras
import numpy as np

from keras_contrast._types import Array
from keras_contrast.layers import UnrolledLISTA
from keras_contrast.layers.encoder import Encoder

_ONE_LAYER_ENCODERS = (
    Encoder,
    UnrolledLISTA,
    keras.layers.Dense,
    keras.layers.Conv1D,
    keras.layers.Conv2D,
)


class Revival:
    """Rewrites the `revived` units in those of a model's weights that are being trained."""

    def __init__(self, model: keras.Model, revived: Array, live: Array) -> None:
        self._trained = {id(weight) for weight in model.trainable_weights}
        self._slots = model.optimizer.variables
        self._revived = revived
        self._examples = live if len(live) else revived

    def renew_encoder(self, encoder: keras.layers.Layer, atoms: Array, inputs: Array) -> None:
        """Point the units' filters along their new `atoms`. Unknown layers are left to learn."""
        if not isinstance(encoder, _ONE_LAYER_ENCODERS):
            return
        for weight in encoder.trainable_weights:
            stored = weight.numpy()
            if weight.name == "inhibition":
                self._isolate(weight)
            elif weight.name in ("kernel", "kernels"):
                banks = stored.reshape(-1, math.prod(atoms.shape[1:]), stored.shape[-1])
                lengths = self._lengths(banks, atoms, inputs)
                filters = np.einsum("bu,u...->ub...", lengths, atoms)
                self.replace(weight, -1, filters.reshape(len(atoms), *stored.shape[:-1]))
            elif weight.name in ("threshold", "thresholds", "gain"):
                # A threshold acts by its size, and a gain must not turn the new filter round.
                self.replace(weight, -1, self._typical(np.abs(stored)))
            elif weight.name in ("bias", "log_beta"):
                self.replace(weight, -1, self._typical(stored))

    def _lengths(self, banks: Array, atoms: Array, inputs: Array) -> Array:
        """For each bank and atom: the live filters' length, or less if it would answer louder.

        Residuals lie along the strong components of the `inputs`, and young filters do not.
        """
        inputs, atoms = (x.reshape(len(x), banks.shape[1]) for x in (inputs, atoms))
        loudness = self._typical(np.linalg.norm(inputs @ banks, axis=1))
        as_loud = np.outer(loudness, 1 / (np.linalg.norm(inputs @ atoms.T, axis=0) + 1e-20))
        return np.minimum(as_loud, self._typical(np.linalg.norm(banks, axis=1))[:, None])

    def _typical(self, values: Array) -> Array:
        return np.median(values[..., self._examples], -1)

    def _isolate(self, inhibition: keras.Variable) -> None:
        own = self._typical(np.diag(inhibition.numpy()))
        for axis in (0, 1):
            self.replace(inhibition, axis, own * np.eye(inhibition.shape[0])[self._revived])

    def replace(self, weight: keras.Variable, axis: int, values: Any) -> None:
        """Write `values`, which have the units first, where `axis` of `weight` has them."""
        if id(weight) not in self._trained:
            return
        self._write(weight, axis, values)
        # Keras names a slot after its weight, and offers no other public way to find it.
        prefix = weight.path.replace("/", "_") + "_"
        for slot in self._slots:
            if slot.name.startswith(prefix) and slot.shape == weight.shape:
                is_average = slot.name == prefix + "average"
                self._write(slot, axis, values if is_average else self._fresh_state(slot, axis))

    def _fresh_state(self, slot: keras.Variable, axis: int) -> float:
        """No momentum, and the live units' scale: at zero, Adam's next steps would be sixfold."""
        state = np.take(slot.numpy(), self._examples, axis)
        is_scale = (state >= 0).all() and state.any() and not slot.name.endswith("momentum")
        return float(state[state > 0].mean()) if is_scale else 0.0

    def _write(self, variable: keras.Variable, axis: int, values: Any) -> None:
        stored = np.array(variable.numpy())
        np.moveaxis(stored, axis, 0)[self._revived] = values
        variable.assign(stored)
