"""Time `sparse_code` and dictionary learning beside SPAMS, scikit-learn and SPORCO."""

import time
import warnings
from collections.abc import Callable

import keras
import numpy as np
import records
import spams
from network_speed import take_turns
from sklearn.decomposition import MiniBatchDictionaryLearning, sparse_encode
from sporco.admm.bpdn import BPDN
from sporco.admm.cbpdn import ConvBPDN

import keras_contrast as kc

L1, TOLERANCE, THREADS = 1.0, 1e-4, 2


def objective(x: np.ndarray, codes: np.ndarray, atoms: np.ndarray) -> float:
    residual = x.astype("float64") - kc.solvers.decode(codes, atoms)
    return float(np.square(residual).sum() + L1 * np.abs(codes).sum(dtype="float64"))


def lasso(x: np.ndarray, atoms: np.ndarray) -> np.ndarray:
    columns, dictionary = np.asfortranarray(x.T), np.asfortranarray(atoms.T, x.dtype)
    return spams.lasso(columns, D=dictionary, lambda1=L1 / 2, numThreads=THREADS)


def train_spams(x: np.ndarray, atoms: int, batches: int) -> np.ndarray:
    options = {"K": atoms, "lambda1": L1 / 2, "numThreads": THREADS, "verbose": False}
    return spams.trainDL(np.asfortranarray(x.T), iter=batches, **options).T


def fewest_iterations(solver: type, arguments: tuple, goal: float, score: Callable) -> int:
    """Give SPORCO the benefit of stopping at the very iteration that reaches the goal."""
    options = {"MaxMainIter": 2000, "RelStopTol": 0, "Callback": lambda s: score(s.Y) <= goal}
    run = solver(*arguments, solver.Options(options))
    run.solve()
    return run.k


def sporco_run(solver: type, arguments: tuple, iterations: int) -> np.ndarray:
    options = {"MaxMainIter": iterations, "RelStopTol": 0, "FastSolve": True}
    return solver(*arguments, solver.Options(options)).solve()


def code_patches(x: np.ndarray, atoms: np.ndarray) -> records.Record:
    best = objective(x, lasso(x.astype("float64"), atoms).toarray().T, atoms)
    problem = (atoms.T, x.T, L1 / 2)
    steps = fewest_iterations(
        BPDN, problem, best * (1 + TOLERANCE), lambda z: objective(x, z.T, atoms)
    )
    contenders = {
        "ours": lambda: kc.solvers.sparse_code(x, atoms, L1).codes,
        "spams": lambda: lasso(x, atoms),
    }
    slow = {
        "ours_fista": lambda: kc.solvers.sparse_code(x, atoms, L1, method="fista").codes,
        "sporco": lambda: sporco_run(BPDN, problem, steps).T,
        "scikit-learn": lambda: sparse_encode(
            x, atoms, algorithm="lasso_cd", alpha=L1 / 2, n_jobs=THREADS
        ),
    }
    codes: dict[str, np.ndarray] = {}

    def keeping(runs: dict[str, Callable]) -> dict[str, Callable]:
        return {name: lambda n=name: codes.update({n: runs[n]()}) for name in runs}

    scores = take_turns(keeping(contenders), 7) | take_turns(keeping(slow), 1)
    codes["spams"] = codes["spams"].toarray().T
    for name, found in codes.items():
        scores[name]["excess"] = objective(x, found, atoms) / best - 1
    return scores


def code_image(image: np.ndarray, atoms: np.ndarray) -> records.Record:
    """SPORCO's codes wrap around the borders; a huge weight on those makes its problem ours."""
    x, valid = image[None], image.shape[0] - atoms.shape[1] + 1
    goal = objective(x, kc.solvers.sparse_code(x, atoms, L1).codes, atoms)
    weights = np.full((*image.shape[:2], 1, 1, 1), 1e6, "float32")
    weights[:valid, :valid] = 1

    class Bordered(ConvBPDN):
        def __init__(self, *arguments: object) -> None:
            arguments[-1]["L1Weight"] = weights
            super().__init__(*arguments, dimK=0)

    def score(codes: np.ndarray) -> float:
        return objective(x, codes[None, :valid, :valid, 0, 0], atoms)

    problem = (np.moveaxis(atoms[..., 0], 0, -1), image[..., 0], L1 / 2)
    steps = fewest_iterations(Bordered, problem, goal, score)
    found = []
    scores = take_turns(
        {
            "ours": lambda: kc.solvers.sparse_code(x, atoms, L1),
            "sporco": lambda: found.append(score(sporco_run(Bordered, problem, steps))),
        },
        1,
    )
    scores["ours"]["objective"], scores["sporco"]["objective"] = goal, found[-1]
    return scores | {"sporco_iterations": steps}


def learn_dictionary(train: np.ndarray, held_out: np.ndarray) -> records.Record:
    """The goal is what scikit-learn has after 200 batches; the others get budgets in turn."""

    def quality(atoms: np.ndarray) -> float:
        return objective(held_out, lasso(held_out, atoms).toarray().T, atoms) / len(held_out)

    def timed(run: Callable[[], np.ndarray]) -> records.Record:
        start = time.perf_counter()
        atoms = run()
        return {"seconds": time.perf_counter() - start, "objective": quality(atoms)}

    def scikit_learn(algorithm: str) -> np.ndarray:
        learner = MiniBatchDictionaryLearning(
            256, alpha=L1 / 2, fit_algorithm=algorithm, random_state=0
        )
        for batch in np.split(train[: 200 * 256], 200):
            learner.partial_fit(batch)
        return learner.components_

    def ours(steps: int) -> records.Record:
        model = kc.models.DPSD(
            kc.layers.LISTAEncoder(256, seed=0), l1=L1, max_iterations=15, seed=0
        )
        model.build((None, 81))
        model.compile(keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(0.04, steps)))
        model.optimizer.build(model.trainable_variables)
        initial = [(v, v.numpy()) for v in model.variables + model.optimizer.variables]

        def fit() -> np.ndarray:
            for variable, value in initial:
                variable.assign(value)
            model.fit(train[: steps * 256], batch_size=256, verbose=0)
            return model.dictionary

        first, second = timed(fit), timed(fit)
        return second | {"compile_seconds": first["seconds"] - second["seconds"]}

    scores = {"scikit-learn": timed(lambda: scikit_learn("cd"))}
    goal = scores["scikit-learn"]["objective"]
    for name, run in {
        "ours": ours,
        "spams": lambda n: timed(lambda: train_spams(train, 256, n // 2)),
    }.items():
        for steps in (100, 140, 200, 280, 400, 560, 800):
            scores[name] = run(steps) | {"patches": steps * 256}
            if scores[name]["objective"] <= goal:
                break
    return scores


def main() -> None:
    args = records.parser(__doc__).parse_args()
    warnings.filterwarnings("ignore", module="sklearn")
    normalize = kc.layers.LocalContrastNorm()
    images = [
        keras.ops.convert_to_numpy(normalize(p[None]))[0] for p in kc.data.sample_photographs()
    ]
    patches = kc.data.extract_patches(images, 9, 220_000, seed=0).reshape(-1, 81)
    test, train = patches[:10_000], patches[10_000:]
    settings, folder = (
        {"l1": L1, "tolerance": TOLERANCE, "threads": THREADS},
        args.results / "speed",
    )
    records.recorded(
        folder / "patches", settings, lambda: code_patches(test, train_spams(train, 256, 200))
    )
    records.recorded(
        folder / "image",
        settings,
        lambda: code_image(images[0][:256, :256], train_spams(train, 64, 100).reshape(64, 9, 9, 1)),
    )
    records.recorded(folder / "dictionary", settings, lambda: learn_dictionary(train, test[:5000]))


if __name__ == "__main__":
    main()
