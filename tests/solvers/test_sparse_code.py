import copy
import pickle
from contextlib import nullcontext

import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from lasso import Problem, assert_promise
from numpy.testing import assert_allclose, assert_array_equal
from support import BACKEND, normal, tensorflow_only

from keras_contrast import _backend
from keras_contrast._backend import compiled
from keras_contrast.solvers import (
    ConvergenceWarning,
    SparseCodeResult,
    _iterations,
    _pieces,
    sparse_code,
)

pytestmark = pytest.mark.on("tensorflow")
every_method = pytest.mark.parametrize("method", ["active_set", "admm", "fista", "ista"])
X, ATOMS = normal(6, 12), normal(20, 12, seed=1) * np.exp(normal(20, 1, seed=2))
MASK = normal(*X.shape, seed=3) > -0.5
GROUPS = np.arange(20) % 6 * 3 - 4


@every_method
@pytest.mark.parametrize("tolerance", [1e-2, 1e-4, 1e-6])
def test_tolerance_holds_for_each_sample(method, tolerance):
    x = X * np.geomspace(0.3, 3, 6, dtype="float32")[:, None]
    result = sparse_code(x, ATOMS, 0.7, method=method, tolerance=tolerance, max_iterations=10**5)
    assert_promise(result, x, ATOMS, 0.7, tolerance)


@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("admm", {"mask": MASK}),
        ("admm", {"l1": np.linspace(0, 2, 20)}),
        ("admm", {"l1": 0, "positive": True}),
        ("auto", {"groups": GROUPS}),
        ("auto", {"groups": GROUPS, "l1": GROUPS / 4 + 1}),
        ("auto", {"groups": GROUPS, "l2": 0.3, "positive": True, "mask": MASK}),
        ("fista", {"l2": 0.3, "mask": MASK}),
    ],
)
@pytest.mark.on("torch")
def test_options_of_the_iterative_methods(method, options):
    options = {"l1": 0.7, **options}
    x = np.where(options.get("mask", True), X, np.nan)
    assert_promise(sparse_code(x, ATOMS, method=method, **options), X, ATOMS, **options)


@pytest.mark.parametrize(
    ("method", "size", "taps", "options"),
    [
        ("auto", (7, 6), (3, 4), {}),
        ("fista", (7, 6), (3, 4), {"mask": normal(2, 7, 6, 1) > -0.5}),
        ("auto", (2, 5), (3, 2), {"padding": "full", "mask": normal(2, 2, 5, 2) > -0.5}),
        ("auto", (13,), (4,), {"padding": "full", "groups": [0, 1, 0], "positive": True}),
        ("auto", (13,), (4,), {"l2": 0.2, "l1": np.array([0, 1, 2])}),
    ],
)
@pytest.mark.on("torch")
def test_convolutions(method, size, taps, options):
    x, atoms, options = normal(2, *size, 2), normal(3, *taps, 2, seed=1), {"l1": 1.5, **options}
    result = sparse_code(x, atoms, method=method, **options)
    grown = (np.array(taps) - 1) * (1 if "padding" in options else -1)
    assert result.codes.shape == (2, *(size + grown), 3)
    assert_promise(result, x, atoms, **options)
    if method == "auto":
        assert sparse_code(x, atoms, initial_codes=result.codes, **options).converged


@given(st.integers(0, 999), st.floats(-2, 0.5), st.floats(-3, 3))
def test_both_kinds_of_method_agree_at_any_scale(seed, log_l1, log_scale):
    x, atoms = normal(6, 12, seed=seed) * 10**log_scale, normal(20, 12, seed=seed + 1) + 0.5
    l1 = 10 ** (log_l1 + log_scale)
    best = sparse_code(x.astype("float64"), atoms, l1, tolerance=1e-10).objective
    result = sparse_code(x, atoms, l1, method="admm")
    excess = Problem(x, atoms, l1).objective(result.codes) - best
    assert (-1e-9 * best <= excess).all()
    assert (excess <= result.gap).all()
    assert (result.gap <= 1e-4 * best).all()


@every_method
@pytest.mark.on("jax", "torch")
def test_a_known_answer(method):
    # The other features are there to share compiled code with the other tests.
    codes = sparse_code(np.eye(6, 12), 10 * np.eye(20, 12), 2, method=method).codes
    assert_allclose(codes, 0.09 * np.eye(6, 20), 2e-3)


@pytest.mark.parametrize("method", ["auto", "admm"])
def test_no_penalty_is_least_squares(method):
    atoms = ATOMS * (np.arange(20) < 5)[:, None]
    codes = sparse_code(X, atoms, 0, method=method).codes
    assert_allclose(codes, X @ np.linalg.pinv(atoms), atol=1e-2)
    assert sparse_code(X, ATOMS, 0, method=method).objective.max() < 1e-10


@pytest.mark.filterwarnings("ignore::keras_contrast.solvers.ConvergenceWarning")
def test_no_penalty_undoes_a_blur():
    x = normal(1, 20, 1) + 2
    blurs = np.exp(-np.square(np.arange(-3, 4)) / [[6], [6.01]])[..., None]
    assert sparse_code(x, blurs, 0, padding="full", max_iterations=1000).objective < 1e-3


@every_method
@pytest.mark.on("jax", "torch")
def test_degenerate_problems(method):
    atoms, x = ATOMS.copy(), X.copy()
    atoms[0], atoms[1], x[0] = 0, atoms[2], 0
    result = sparse_code(x, atoms, 1.0, method=method)
    assert_promise(result, x, atoms, 1.0)
    assert not result.codes[:, 0].any()
    for arguments in [(atoms, 1e9), (atoms, 1e300), (0 * atoms, 1), (0 * atoms, 0)]:
        assert not sparse_code(x, *arguments, method=method).codes.any()
    assert sparse_code(x[:0], atoms, 1, method=method).codes.shape == (0, 20)


@pytest.mark.parametrize("options", [{"method": "admm"}, {"groups": GROUPS}])
@pytest.mark.parametrize(("l1", "length"), [(1e30, 1), (1e300, 1), (0.7, 1e-30)])
def test_barring_some_atoms_leaves_the_penalty_of_the_others(options, l1, length):
    barred = (GROUPS[0] == GROUPS)[:, None]
    atoms, penalties = np.where(barred, length, 1) * ATOMS, np.where(barred[:, 0], l1, 0.7)
    result = sparse_code(X, atoms, penalties, **options)
    assert not result.codes[:, barred[:, 0]].any()
    assert_promise(result, X, ATOMS * ~barred, 0.7, groups=options.get("groups"))


@pytest.mark.parametrize("method", ["auto", "admm", "fista"])
def test_a_warm_start_saves_work(method):
    cold = sparse_code(X, ATOMS, 0.1, method=method, tolerance=1e-6)
    warm = sparse_code(X, ATOMS, 0.1, method=method, initial_codes=cold.codes)
    assert warm.iterations <= cold.iterations / 3
    assert_allclose(warm.objective, cold.objective, 1e-4)


@pytest.mark.parametrize("method", ["auto", "active_set", "ista"])
def test_reports_when_it_gives_up(method):
    with pytest.warns(ConvergenceWarning, match=r"for 6 of 6 samples.*max_iterations"):
        result = sparse_code(X, ATOMS, 0.01, method=method, max_iterations=3)
    assert (result.converged, result.iterations) == (False, 3)
    best = Problem(X, ATOMS, 0.01).minimum()
    assert (result.objective - result.gap <= best).all()


@pytest.mark.parametrize("method", ["auto", "admm"])
def test_pieces_join_up(method, monkeypatch):
    monkeypatch.setattr("keras_contrast.solvers._pieces._CODES_PER_PIECE", 256 * 20)
    x = normal(270, 12)
    assert_promise(sparse_code(x, ATOMS, 0.7, method=method), x, ATOMS, 0.7)


@tensorflow_only
def test_compiled_code_is_reused_and_new_shapes_are_quiet(monkeypatch, caplog):
    sparse_code(X, ATOMS, 1.0, method="admm")
    monkeypatch.setattr(_iterations, "objective_and_gap", None)
    assert sparse_code(normal(17, 12), 2 * ATOMS, 0.3, method="admm", tolerance=1e-3).converged
    double = compiled(lambda x: 2 * x)
    for size in range(1, 7):
        double(keras.ops.ones(size))
    assert "retracing" not in caplog.text


def test_the_result_is_still_four_values():
    result = sparse_code(X, ATOMS, 1.0)
    codes, objective, iterations, converged = result
    assert result._fields == ("codes", "objective", "iterations", "converged")
    assert SparseCodeResult(codes, objective, iterations, converged).codes is result[0]
    for twin in (pickle.loads(pickle.dumps(result)), copy.copy(result), result._replace(codes=0)):
        assert_array_equal(twin.gap, result.gap)


@pytest.mark.parametrize("method", ["auto", "admm"])
@pytest.mark.parametrize(
    ("given", "returned"), [("float64", "float64"), ("float16", "float32"), ("int64", "float32")]
)
@pytest.mark.on("jax", "torch")
def test_float64_stays_float64(method, given, returned):
    assert sparse_code(X.astype(given), ATOMS, 1.0, method=method).codes.dtype == returned


@pytest.mark.on("torch")
def test_a_masked_array_keeps_its_mask():
    other = normal(12, seed=4) > -1
    x = np.ma.array(np.where(MASK, X, np.nan), mask=~MASK)
    assert_promise(sparse_code(x, ATOMS, 0.7), X, ATOMS, 0.7, mask=MASK)
    assert_promise(sparse_code(x, ATOMS, 0.7, mask=other), X, ATOMS, 0.7, mask=MASK & other)


@pytest.mark.skipif(BACKEND == "jax", reason="JAX itself refuses to turn a tracer into an array")
@pytest.mark.on("torch")
def test_a_cut_gradient_is_announced():
    x = keras.Variable(X)
    with pytest.importorskip(BACKEND).GradientTape() if BACKEND == "tensorflow" else nullcontext():
        with pytest.warns(UserWarning, match="No gradient will reach `x`"):
            sparse_code(2 * x, ATOMS, 1.0)
        assert sparse_code(keras.ops.stop_gradient(2 * x), ATOMS, 1.0).converged
    with pytest.raises(ValueError, match=r"`x` must hold values.*UnrolledLISTA"):
        sparse_code(keras.Input((12,)), ATOMS, 1.0)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"l1": -1}, "l1=-1"),
        ({"l1": -np.ones(20)}, r"min\(l1\)=-1"),
        ({"l1": np.ones(3)}, r"l1.shape=\(3,\)"),
        ({"l1": np.arange(20), "groups": GROUPS}, "same for all atoms of a group.*0 and 6"),
        ({"l2": -1}, "l2=-1"),
        ({"groups": [0, 1]}, "20 integers"),
        ({"groups": GROUPS, "method": "active_set"}, "method='active_set'"),
        ({"method": "lars"}, "method='lars'"),
        ({"padding": "same"}, "padding='same'"),
        ({"x": X[:, :5]}, r"x.shape=\(6, 5\)"),
        ({"x": X * np.nan}, "`x` must be finite"),
        ({"x": X * 1j}, "`x.dtype` must be real"),
        ({"dictionary": ATOMS * 1j}, "`dictionary.dtype` must be real"),
        ({"dictionary": np.ma.masked_less(ATOMS, 0)}, "`dictionary` must have no masked"),
        ({"mask": np.ones((2, 2))}, "mask.shape"),
        ({"initial_codes": np.ones((6, 3))}, "initial_codes.shape"),
        ({"x": normal(1, 3, 3, 1), "dictionary": normal(2, 4, 4, 1)}, "no larger than the images"),
    ],
)
def test_bad_arguments(change, message):
    with pytest.raises(ValueError, match=message):
        sparse_code(**{"x": X, "dictionary": ATOMS, "l1": 1.0, **change})


@pytest.mark.on("tensorflow", "jax", "torch")
def test_the_threads_work_on_the_callers_device_in_full_precision(monkeypatch):
    def report(*_):
        device = keras.ops.zeros((2,)).device
        if BACKEND == "jax":
            import jax

            raise RuntimeError(device.id == 1, jax.config.jax_default_matmul_precision == "highest")
        if BACKEND == "torch":
            raise RuntimeError(device.type == "meta", True)
        raise RuntimeError(device.endswith("CPU:1"), not tf32_is_on())

    monkeypatch.setattr(_pieces, "_Run", report)
    device = "meta" if BACKEND == "torch" else "cpu:1"
    with keras.device(device), pytest.raises(RuntimeError) as error:
        sparse_code(X, ATOMS, 1.0, method="fista")
    assert error.value.args == (True, True)
    assert BACKEND != "tensorflow" or tf32_is_on()


def tf32_is_on():
    import tensorflow as tf

    return tf.config.experimental.tensor_float_32_execution_enabled()


@tensorflow_only
def test_tf32_comes_back_when_the_last_of_two_overlapping_solves_ends():
    first, second = _backend.full_precision(), _backend.full_precision()
    first.__enter__()
    with second:
        first.__exit__(None, None, None)
        assert not tf32_is_on()
    assert tf32_is_on()
