"""Time the solvers and dictionary learning beside SPAMS, scikit-learn and SPORCO."""

import functools
import subprocess
import sys
import time
import warnings
from collections.abc import Callable

import keras
import numpy as np
import spams
from network_speed import take_turns
from parts import records
from sklearn import decomposition, linear_model
from sporco.admm import cbpdn

import keras_contrast as kc

L1, TOLERANCE, THREADS = 1.0, 1e-4, 2
FIRST_CALL = """
import time, numpy as np, keras_contrast as kc
x = np.random.default_rng(0).normal(size=(356, 81)).astype("float32")
start = time.perf_counter()
kc.solvers.{}
print(time.perf_counter() - start)
"""


def objective(x: np.ndarray, codes: np.ndarray, atoms: np.ndarray, l1=L1, padding="valid") -> float:
    codes = np.asarray(codes, "float64")
    residual = x - kc.solvers.decode(codes, atoms, padding=padding)
    return float(np.square(residual).sum() + (l1 * np.abs(codes)).sum())


def columns(x: np.ndarray, atoms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return np.asfortranarray(x.T), np.asfortranarray(atoms.T, x.dtype)


def lasso(x: np.ndarray, atoms: np.ndarray, l1: float = L1, **options: object) -> np.ndarray:
    return spams.lasso(*columns(x, atoms), lambda1=l1 / 2, numThreads=THREADS, **options)


def train_spams(x: np.ndarray, atoms: int, batches: int) -> np.ndarray:
    options = {"K": atoms, "lambda1": L1 / 2, "numThreads": THREADS, "verbose": False}
    return spams.trainDL(np.asfortranarray(x.T), iter=batches, **options).T


def race(contenders: dict[str, Callable], rounds: int, score: Callable) -> records.Record:
    """Each one's time and objective. SPAMS's codes are made dense outside its time."""
    codes = {}
    runs = {name: lambda n=name: codes.update({n: contenders[n]()}) for name in contenders}
    scores = take_turns(runs, rounds)
    for name, found in codes.items():
        scores[name]["objective"] = score(found.toarray().T if name == "SPAMS" else found)
    return scores


def once(run: Callable, score: Callable) -> records.Record:
    start = time.perf_counter()
    found = run()
    return {"seconds": time.perf_counter() - start, "objective": score(found)}


def code_patches(x: np.ndarray, atoms: np.ndarray) -> records.Record:
    scores, encode = {}, functools.partial(decomposition.sparse_encode, x, atoms, n_jobs=THREADS)
    for l1 in (2.0, 1.0, 0.3):
        contenders = {
            "ours": lambda l1=l1: kc.solvers.sparse_code(x, atoms, l1).codes,
            "SPAMS": functools.partial(lasso, x, atoms, l1),
        }
        active = np.count_nonzero(contenders["ours"]()) / len(x)
        score = functools.partial(objective, x, atoms=atoms, l1=l1)
        scores[f"Lasso, `l1={l1:g}`, {active:.0f} active atoms"] = race(contenders, 9, score)
    score = functools.partial(objective, x, atoms=atoms, l1=0)
    contenders = {
        "ours": lambda: kc.solvers.omp(x, atoms, nonzeros=10).codes,
        "SPAMS": lambda: spams.omp(*columns(x, atoms), 10, 0.0, 0.0, numThreads=THREADS),
    }
    scores["OMP, 10 atoms"] = found = race(contenders, 9, score)
    # Last, since scikit-learn's worker processes stay busy for a while.
    pursuit = functools.partial(encode, algorithm="omp", n_nonzero_coefs=10)
    list(scores.values())[1]["scikit-learn"] = once(
        functools.partial(encode, algorithm="lasso_cd", alpha=L1 / 2),
        functools.partial(objective, x, atoms=atoms),
    )
    found["scikit-learn"] = once(pursuit, score)
    return scores


def start_and_scale(x: np.ndarray, atoms: np.ndarray) -> records.Record:
    """First calls in new processes, once this one has filled the cache, and ten times the rows."""
    kc.solvers.omp(x, atoms, nonzeros=10)
    code = functools.partial(kc.solvers.sparse_code, dictionary=atoms, l1=L1)
    times = take_turns({"few": lambda: code(x[: len(x) // 10]), "many": lambda: code(x)}, 5)
    scores = {"ten_times": times["many"]["seconds"] / times["few"]["seconds"]}
    for call in ("sparse_code(x[:100], x[100:], 9.0)", "omp(x[:100], x[100:], nonzeros=10)"):
        command = [sys.executable, "-c", FIRST_CALL.format(call)]
        scores[call.split("(")[0]] = float(subprocess.check_output(command))
    return scores


def sporco(
    x: np.ndarray, atoms: np.ndarray, padding: str, goal: float, limit: int = 2000
) -> records.Record:
    """SPORCO on one image, stopped as soon as it reaches `goal`. Those checks are not timed.

    Its codes wrap around. For valid padding a huge weight bars them, and for full padding they
    wrap into a margin that is masked.
    """
    margins = [(taps - 1, 0) for taps in atoms.shape[1:3]]
    height, width = np.subtract(x.shape[1:3], atoms.shape[1:3]) + 1
    kept = np.s_[:height, :width] if padding == "valid" else np.s_[:, :]
    progress = {"seconds": 0.0}

    def check(solver: cbpdn.ConvBPDN) -> bool:
        start = time.perf_counter()
        if solver.k % 5 == 4:
            codes = solver.Y[kept][None, :, :, 0, 0, : len(atoms)]
            progress["objective"] = objective(x, codes, atoms, padding=padding)
        progress["seconds"] -= time.perf_counter() - start
        return progress.get("objective", np.inf) <= goal

    options = {"MaxMainIter": limit, "RelStopTol": 0, "FastSolve": True, "Callback": check}
    options, image, filters = cbpdn.ConvBPDN.Options(options), x[0, ..., 0], atoms[..., 0]
    filters, start = np.moveaxis(filters, 0, -1), time.perf_counter()
    if padding == "valid":
        options["L1Weight"] = np.full((*image.shape, 1, 1, 1), 1e6, "float32")
        options["L1Weight"][kept] = 1
        cbpdn.ConvBPDN(filters, image, L1 / 2, options, dimK=0).solve()
    else:
        seen, image = np.pad(np.ones_like(image), margins), np.pad(image, margins)
        cbpdn.AddMaskSim(cbpdn.ConvBPDN, filters, image, seen, L1 / 2, options, dimK=0).solve()
    return progress | {"seconds": progress["seconds"] + time.perf_counter() - start}


def code_image(image: np.ndarray, atoms: np.ndarray, padding: str) -> records.Record:
    """Ours with its proof; then ours and SPORCO stopped once they are within the tolerance."""
    x = image[None]
    code = functools.partial(kc.solvers.sparse_code, x, atoms, L1, padding=padding)

    def score(result: kc.solvers.SparseCodeResult) -> float:
        return objective(x, result.codes, atoms, padding=padding)

    code(max_iterations=1)
    proven = once(code, score)
    goal = proven["objective"] * (1 + TOLERANCE)
    for iterations in range(60, 1000, 20):
        early = once(functools.partial(code, max_iterations=iterations), score)
        if early["objective"] <= goal:
            break
    found = {"ours": proven, "ours, stopped like SPORCO": early}
    return {f"Image, {padding} padding": found | {"SPORCO": sporco(x, atoms, padding, goal)}}


def compare_options(x: np.ndarray, atoms: np.ndarray, image: np.ndarray, filters: np.ndarray):
    """For each option: the peer, our objective in float32, and the peer's in float64."""
    exact, atoms, random = x.astype("float64"), atoms.astype("float64"), np.random.default_rng(0)
    weights, seen = random.uniform(0.5, 2, len(atoms)), random.random(x.shape) > 0.3
    groups, data = np.arange(len(atoms)) // 4, columns(exact, atoms)

    def value(codes, l1=L1, l2=0.0, mask=1, groups=None, positive=False) -> float:
        codes = np.asarray(codes, "float64")
        sizes = codes if groups is None else np.linalg.norm(codes.reshape(len(x), -1, 4), axis=2)
        error = np.square((exact - codes @ atoms) * mask).sum()
        return error + (l1 * np.abs(sizes)).sum() + l2 * np.square(codes).sum()

    def masked(row: np.ndarray, mask: np.ndarray) -> np.ndarray:
        model = linear_model.Lasso(L1 / 2 / mask.sum(), fit_intercept=False, tol=1e-8)
        return model.fit(atoms.T[mask], row[mask]).coef_

    each = np.asfortranarray(np.tile(weights[:, None], len(x)))
    grouped = {"loss": "square", "regul": "group-lasso-l2", "size_group": 4, "tol": 1e-9}
    zeros = np.zeros(each.shape, order="F")
    peers = {
        "`positive`": ({"positive": True}, lasso(exact, atoms, pos=True).toarray().T),
        "`l2`": ({"l2": 0.2}, lasso(exact, atoms, lambda2=0.2).toarray().T),
        "`l1` for each atom": (
            {"l1": weights},
            spams.lassoWeighted(*data, each, lambda1=0.5).toarray().T,
        ),
        "`groups`": (
            {"groups": groups},
            spams.fistaFlat(*data, zeros, lambda1=L1 / 2, max_it=1000, **grouped).T,
        ),
        "`mask`": ({"mask": seen}, list(map(masked, exact, seen))),
    }
    scores = {}
    for name, (options, theirs) in peers.items():
        ours = kc.solvers.sparse_code(x, atoms, **{"l1": L1, **options}).codes
        peer = "scikit-learn" if name == "`mask`" else "SPAMS"
        scores[name] = peer, value(ours, **options), value(theirs, **options)

    # A row of the image is a signal in time, and the filters' middle rows are its atoms.
    signal, taps = image[None, len(image) // 2], filters[:16, 4]
    ours = objective(signal, kc.solvers.sparse_code(signal, taps, L1).codes, taps)
    theirs = sporco(signal[:, :, None], taps[:, :, None], "valid", 0, 1000)["objective"]
    scores["Signals in time"] = "SPORCO", ours, theirs

    options = {
        "alpha": L1 / 2,
        "max_iter": 5,
        "dict_init": atoms[:32],
        "code_init": zeros.T[:, :32],
    }
    ours, theirs = (
        module.DictionaryLearning(32, **options).fit(exact).components_
        for module in (kc.estimators, decomposition)
    )
    learned = (objective(exact, lasso(exact, d).toarray().T, d) for d in (ours, theirs))
    return scores | {"`DictionaryLearning`, 5 passes": ("scikit-learn", *learned)}


def learn_dictionary(train: np.ndarray, held_out: np.ndarray) -> records.Record:
    """The goal is what scikit-learn has after 200 batches; the others get budgets in turn."""

    def quality(atoms: np.ndarray) -> float:
        return objective(held_out, lasso(held_out, atoms).toarray().T, atoms) / len(held_out)

    def timed(run: Callable[[], np.ndarray]) -> records.Record:
        start = time.perf_counter()
        atoms = run()
        return {"seconds": time.perf_counter() - start, "objective": quality(atoms)}

    def scikit_learn(algorithm: str) -> np.ndarray:
        learner = decomposition.MiniBatchDictionaryLearning(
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
    parser = records.parser(__doc__)
    parser.add_argument("--only", nargs="+", help="the names of the records to measure")
    args = parser.parse_args()
    warnings.simplefilter("ignore", kc.solvers.ConvergenceWarning)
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
    atoms = train_spams(train, 256, 200)
    image, filters = images[0][64:192, 64:192], train_spams(train, 64, 100).reshape(64, 9, 9, 1)
    runs = {
        "start": lambda: start_and_scale(patches[:100_000], atoms),
        "patches": lambda: code_patches(test, atoms),
        "image-valid": lambda: code_image(image, filters, "valid"),
        "image-full": lambda: code_image(image, filters, "full"),
        "options": lambda: compare_options(test[:100], atoms, image, filters),
        "dictionary": lambda: learn_dictionary(train, test[:5000]),
    }
    for name in args.only or runs:
        records.recorded(folder / name, settings, runs[name])


if __name__ == "__main__":
    main()
