"""Finding dead atoms between epochs, outside the replicated step, and replacing them."""

import warnings
from collections.abc import Callable
from typing import NamedTuple

import keras
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from keras_contrast import _batches
from keras_contrast._types import Array, Config, Shape
from keras_contrast.models.dpsd._dictionary import Dictionary
from keras_contrast.models.dpsd._revival import Revival

DEFAULT_L1 = 0.5
# An atom this close to an earlier one adds nothing.
_DUPLICATE_COSINE = 0.99


class Survey(NamedTuple):
    """Some training samples, their codes and what those leave unexplained, channels last."""

    samples: Array
    codes: Array
    residuals: Array


def dead_atoms(atoms: Array, codes: Array) -> Array:
    """The indices of atoms that are zero or unused, or that repeat an earlier one in use."""
    flat = atoms.reshape(len(atoms), -1)
    used = flat.any(1) & codes.reshape(-1, len(atoms)).any(0)
    repeated = (np.abs(np.tril(flat @ flat.T, -1)) * used > _DUPLICATE_COSINE).any(1)
    return np.flatnonzero(repeated | ~used)


def _tiles(x: Array, atom_shape: Shape) -> Array:
    shortfall = np.maximum(np.subtract(atom_shape, x.shape[1:]), 0)
    x = np.pad(x, [(0, 0), *((0, missing) for missing in shortfall)])
    windows = sliding_window_view(x, atom_shape, tuple(range(1, x.ndim)))
    windows = windows[(slice(None), *(slice(None, None, side) for side in atom_shape))]
    return windows.reshape(-1, *atom_shape)


def replacements(residuals: Array, support: Array, atom_shape: Shape) -> Array:
    """Unit atoms, one for each row of `support` while they last, from the largest residuals."""
    # Windows that do not overlap keep one edge from filling every vacancy.
    windows = _tiles(residuals, atom_shape)
    energy = np.square(windows).reshape(len(windows), -1).sum(1)
    worst = windows[np.argsort(-energy)[: len(support)]]
    atoms = worst * support[: len(worst)]
    lengths = np.linalg.norm(atoms.reshape(len(atoms), -1), axis=1)
    return (atoms.T / np.maximum(lengths, 1e-20)).T


class AtomReseeding(keras.callbacks.Callback):
    """Logs `dead_atoms` on a sample of the data, and replaces them before the next epoch."""

    def __init__(self, dictionary: Dictionary, survey: Callable[[], Survey]) -> None:
        super().__init__()
        self._dictionary, self._take_survey = dictionary, survey
        self._survey: Survey | None = None

    def _dead(self, survey: Survey) -> Array:
        return dead_atoms(_batches.to_numpy(self._dictionary.atoms), survey.codes)

    def on_epoch_end(self, epoch: int, logs: Config) -> None:
        self._survey = self._take_survey()
        logs["dead_atoms"] = len(self._dead(self._survey))

    def on_epoch_begin(self, epoch: int, logs: Config | None = None) -> None:
        # Waiting until here means that training never ends on untrained atoms.
        model, dictionary = self.model, self._dictionary
        if not (epoch and model.reseed and model.built and dictionary.trainable_weights):
            return
        # A resumed run has to look again at what the unbroken one saw.
        survey = self._survey or self._take_survey()
        if not len(dead := self._dead(survey)):
            return
        fresh = replacements(
            survey.residuals, dictionary.support[dead], dictionary.stored.shape[1:]
        )
        usable = np.flatnonzero(fresh.reshape(len(fresh), -1).any(1))
        live = np.setdiff1d(np.arange(survey.codes.shape[-1]), dead)
        revival = Revival(model, dead[usable], live)
        revival.replace(dictionary.stored, 0, fresh[usable])
        revival.renew_encoder(model.encoder, fresh[usable], _tiles(survey.samples, fresh.shape[1:]))
        if model.num_classes:
            revival.replace(model.classifier.kernel, 0, 0)

    def on_train_end(self, logs: Config | None = None) -> None:
        if self._survey is None or self._survey.codes.any():
            return
        size = np.sqrt(np.mean(np.square(self._survey.residuals, dtype="float64")))
        message = (
            f"{self.model.name} ended with every code at zero, so it has learned nothing: "
            f"l1={self.model.l1:.3g} is too large for input with a root mean square of {size:.3g}. "
            "Scale the input to about unit variance, lower `l1`, or set `sparsity`."
        )
        if self.model.l1 == DEFAULT_L1:
            raise ValueError(message)
        # Zeros are the right codes for a large penalty, which a search must be able to score.
        warnings.warn(message, stacklevel=2)
