"""Finding dead atoms between epochs, outside the replicated step."""

import keras
import numpy as np

from keras_contrast import _batches
from keras_contrast._ops.synthesis import synthesize
from keras_contrast._types import Array, Config
from keras_contrast.layers._encoder import Encoder
from keras_contrast.models._dictionary import dead_atoms, replacements


class AtomReseeding(keras.callbacks.Callback):
    """Logs `dead_atoms` on a sample of the data, and replaces them before the next epoch."""

    def __init__(self, samples: Array) -> None:
        super().__init__()
        self._samples = samples
        self._vacancies: tuple[Array, Array] | None = None

    def on_epoch_end(self, epoch: int, logs: Config) -> None:
        model = self.model
        target, codes = model._solve_batches(self._samples, None, model.max_iterations, taper=True)
        atoms = model._dictionary.atoms
        dead = dead_atoms(_batches.to_numpy(atoms), codes)
        logs["dead_atoms"] = len(dead)
        self._vacancies = None
        if model.reseed and len(dead) and model._dictionary.trainable:
            rebuilt = synthesize(keras.ops.convert_to_tensor(codes), atoms)
            self._vacancies = dead, target - _batches.to_numpy(rebuilt)

    def on_epoch_begin(self, epoch: int, logs: Config | None = None) -> None:
        # Waiting until here means that training never ends on untrained atoms.
        if self._vacancies is None:
            return
        dead, residuals = self._vacancies
        dictionary, encoder = self.model._dictionary, self.model.encoder
        atoms = np.array(dictionary.stored.numpy())
        fresh = replacements(residuals, dictionary.support[dead], atoms.shape[1:])
        usable = np.flatnonzero(fresh.reshape(len(fresh), -1).any(1))
        dead, fresh = dead[usable], fresh[usable]
        atoms[dead] = fresh
        dictionary.stored.assign(atoms)
        if isinstance(encoder, Encoder) and encoder.trainable:
            kernel = np.array(_batches.to_numpy(encoder.kernel))
            kernel[..., dead] = np.moveaxis(fresh, 0, -1).reshape(*kernel.shape[:-1], len(dead))
            encoder.set_kernel(kernel)
