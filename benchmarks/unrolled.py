"""How near `UnrolledLISTA` comes to the lasso's optimum at each depth, beside FISTA.

Each depth trains on crops of five of scikit-image's photographs, and is scored on scikit-learn's
two. `--validation` scores a sixth of scikit-image's instead, and leaves no record. A dense layer
starts as ISTA. A convolutional one starts as the last depth's layer, followed by ISTA.
"""

import functools

import keras
import numpy as np
from keras import ops
from parts import records
from sklearn.datasets import load_sample_images
from sklearn.decomposition import MiniBatchDictionaryLearning

import keras_contrast as kc
from keras_contrast import _sparse

L1 = 1.0
FORMS = {
    "dense": {"atoms": 128, "side": 9, "crop": 9, "batch": 128, "updates": 600, "rate": 3e-3},
    "convolutional": {"atoms": 16, "side": 7, "crop": 20, "batch": 4, "updates": 400, "rate": 4e-3},
}
HELD_OUT = {"dense": 1024, "convolutional": 256}


def problem(form: str, validation: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The dictionary, the training signals and the held-out ones."""
    atoms, side, crop, batch, updates, *_ = FORMS[form].values()
    normalize = kc.layers.LocalContrastNorm()
    others = [x.mean(2, "float32", keepdims=True) / 255 for x in load_sample_images().images]
    photographs = [*kc.data.sample_photographs(), *others]
    photographs = [ops.convert_to_numpy(normalize(x[None]))[0] for x in photographs]
    seen, unseen = photographs[:5], photographs[5:6] if validation else photographs[6:]
    learner = MiniBatchDictionaryLearning(atoms, alpha=L1 / 2, max_iter=1, random_state=0)
    patches = kc.data.extract_patches(seen, side, 5000, seed=0)
    dictionary = learner.fit(patches.reshape(len(patches), -1)).components_
    arrays = (
        dictionary.reshape(atoms, side, side, 1),
        kc.data.extract_patches(seen, crop, batch * updates, seed=1),
        kc.data.extract_patches(unseen, crop, HELD_OUT[form], seed=2),
    )
    if form == "convolutional":
        # Steps that are fitted to the edges of five photographs overshoot on other, stronger ones.
        for turns in (1, 2, 3):
            arrays[1][turns::4] = np.rot90(arrays[1][turns::4], turns, (1, 2)).copy()
        gains = np.random.default_rng(0).choice([-2, -1, -1, 1, 1, 2], len(arrays[1]))
        arrays[1][:] *= gains[:, None, None, None]
    return tuple(a.reshape(len(a), -1) if form == "dense" else a for a in arrays)


def measure(form: str, depths: list[int], validation: bool) -> records.Record:
    settings, (dictionary, training, held_out) = FORMS[form], problem(form, validation)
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
        peak = settings["rate"] * (min(1, 3 / depth) ** 2 if form == "convolutional" else 1)
        rate = keras.optimizers.schedules.CosineDecay(peak, settings["updates"])
        model.compile(keras.optimizers.Adam(rate, beta_2=0.99), objective, jit_compile=False)
        model.fit(training, training, batch_size=settings["batch"], verbose=0)
        learned = layer.get_weights()
        excess["trained"].append(score(layer(held_out)) / best - 1)
        print(form, depth, {name: round(values[-1], 4) for name, values in excess.items()})
    return {"optimum": best, **excess}


if __name__ == "__main__":
    parser = records.parser(__doc__)
    parser.add_argument("--depths", type=int, nargs="+", default=list(range(1, 11)))
    parser.add_argument("--forms", nargs="+", choices=FORMS, default=FORMS)
    parser.add_argument("--validation", action="store_true")
    args = parser.parse_args()
    for form in args.forms:
        keras.utils.set_random_seed(0)
        run = functools.partial(measure, form, args.depths, args.validation)
        if args.validation:
            run()
        else:
            settings = {**FORMS[form], "l1": L1, "depths": args.depths}
            records.recorded(args.results / "unrolled" / form, settings, run)
