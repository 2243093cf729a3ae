"""How near `UnrolledLISTA` comes to the lasso's optimum at each depth, beside FISTA.

Each depth trains on crops of five photographs; the sixth is scored. A dense layer starts as ISTA.
A convolutional one starts as the last depth's layer, followed by ISTA.
"""

import functools

import keras
import numpy as np
import records
from keras import ops
from sklearn.decomposition import MiniBatchDictionaryLearning

import keras_contrast as kc
from keras_contrast import _sparse

L1 = 1.0
FORMS = {
    "dense": {"atoms": 128, "side": 9, "crop": 9, "batch": 128, "updates": 600, "rate": 3e-3},
    "convolutional": {"atoms": 16, "side": 7, "crop": 20, "batch": 4, "updates": 400, "rate": 4e-3},
}
# Most of the sixth photograph is sky, so a few dozen crops would hold only a handful of edges.
HELD_OUT = {"dense": 1024, "convolutional": 256}
# Trained together, more convolutional steps overshoot on a few unseen crops.
JOINT_DEPTH = 5


class LateAdam(keras.optimizers.Adam):
    """Leaves the first `frozen` share of each weight's rows, and so of the steps, as they are."""

    def __init__(self, learning_rate, frozen: float) -> None:
        super().__init__(learning_rate, beta_2=0.99)
        self.frozen = frozen

    def update_step(self, gradient, variable, learning_rate):
        moves = np.ones(variable.shape, "float32")
        moves[: round(self.frozen * len(moves))] = 0
        super().update_step(gradient * moves, variable, learning_rate)


def problem(form: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The dictionary, the training signals and the held-out ones."""
    atoms, side, crop, batch, updates, *_ = FORMS[form].values()
    normalize = kc.layers.LocalContrastNorm()
    *seen, unseen = (
        ops.convert_to_numpy(normalize(x[None]))[0] for x in kc.data.sample_photographs()
    )
    learner = MiniBatchDictionaryLearning(atoms, alpha=L1 / 2, max_iter=1, random_state=0)
    patches = kc.data.extract_patches(seen, side, 5000, seed=0)
    dictionary = learner.fit(patches.reshape(len(patches), -1)).components_
    arrays = (
        dictionary.reshape(atoms, side, side, 1),
        kc.data.extract_patches(seen, crop, batch * updates, seed=1),
        kc.data.extract_patches([unseen], crop, HELD_OUT[form], seed=2),
    )
    if form == "convolutional":
        # Steps that are fitted to the edges of five photographs overshoot on other edges.
        for turns in (1, 2, 3):
            arrays[1][turns::4] = np.rot90(arrays[1][turns::4], turns, (1, 2)).copy()
    return tuple(a.reshape(len(a), -1) if form == "dense" else a for a in arrays)


def measure(form: str, depths: list[int]) -> records.Record:
    settings, (dictionary, training, held_out) = FORMS[form], problem(form)
    operator = _sparse.operator_for(ops.convert_to_tensor(dictionary), "full")
    penalty, fit = _sparse.L1(L1 / 2), _sparse.LeastSquares(operator, held_out)
    step = 1 / operator.squared_norm_bound(held_out.shape[1:-1])

    def objective(x, codes):
        return 2 * (_sparse.LeastSquares(operator, x).value(codes) + penalty.value(codes))

    def score(codes) -> float:
        return float(ops.mean(objective(held_out, codes)))

    def fista(steps: int) -> float:
        start = _sparse.FistaState.at(ops.zeros_like(operator.analyze(held_out)))
        state = _sparse.fista(
            lambda _, z: _sparse.proximal_step(z, fit, penalty, step), start, steps
        )
        return score(state.codes)

    best, excess = fista(1000), {"ista": [], "fista": [], "trained": []}
    learned: list[np.ndarray] = []
    for depth in depths:
        layer = kc.layers.UnrolledLISTA.from_dictionary(dictionary, L1, depth, padding="full")
        excess["ista"].append(score(layer(held_out)) / best - 1)
        excess["fista"].append(fista(depth) / best - 1)
        if form == "convolutional" and learned:
            pairs = zip(learned, layer.get_weights(), strict=True)
            layer.set_weights([np.concatenate([old, new[len(old) :]]) for old, new in pairs])
        model = keras.Sequential([layer])
        peak, frozen = settings["rate"], 0.0
        if form == "convolutional" and depth > JOINT_DEPTH:
            frozen = 1 - 1 / depth
        elif form == "convolutional":
            peak *= min(1, 3 / depth) ** 2
        rate = keras.optimizers.schedules.CosineDecay(peak, settings["updates"])
        model.compile(LateAdam(rate, frozen), objective, jit_compile=False)
        model.fit(training, training, batch_size=settings["batch"], verbose=0)
        learned = layer.get_weights()
        excess["trained"].append(score(layer(held_out)) / best - 1)
        print(form, depth, {name: round(values[-1], 4) for name, values in excess.items()})
    return {"optimum": best, **excess}


if __name__ == "__main__":
    parser = records.parser(__doc__)
    parser.add_argument("--depths", type=int, nargs="+", default=list(range(1, 11)))
    args = parser.parse_args()
    for form, settings in FORMS.items():
        keras.utils.set_random_seed(0)
        records.recorded(
            args.results / "unrolled" / form,
            {**settings, "l1": L1, "depths": args.depths},
            functools.partial(measure, form, args.depths),
        )
