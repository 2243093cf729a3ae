import errno

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lasso import Problem, assert_promise
from numpy.testing import assert_allclose, assert_array_equal
from support import normal

from keras_contrast.solvers import ConvergenceWarning, _cpu, omp, sparse_code

pytestmark = pytest.mark.on("tensorflow")
precisions = pytest.mark.parametrize("dtype", ["float32", "float64"])


def planted(dtype, count=20):
    random, codes = np.random.default_rng(0), np.zeros((count, 128))
    for row in codes:
        row[random.choice(128, 4, replace=False)] = random.uniform(1, 2, 4) * [1, -1, 1, -1]
    atoms = normal(128, 64) / 8
    return (codes @ atoms).astype(dtype), atoms, codes


def awkward(seed, distance):
    """Atoms that are zero, repeated, opposite, nearly parallel, or sums of others."""
    atoms = normal(24, 10, seed=seed).astype("float64")
    atoms[0], atoms[1], atoms[2], atoms[3] = 0, atoms[20], -atoms[20], (atoms[21] + atoms[22]) / 2
    atoms[4:10] = atoms[18:] + distance * normal(6, 10, seed=seed + 1)
    return atoms


@settings(max_examples=40)
@given(st.integers(0, 999), st.sampled_from(["float32", "float64"]), *[st.booleans()] * 5)
def test_any_mix_of_options(seed, dtype, weighted, positive, ridge, masked, warm):
    x, atoms = normal(9, 8, seed=seed).astype(dtype), normal(14, 8, seed=seed + 1)
    options = {
        "l1": np.abs(normal(14, seed=seed + 2)) * (np.arange(14) > 1) if weighted else 0.5,
        "positive": positive,
        "l2": 0.3 * ridge,
        **({"mask": normal(9, 8, seed=seed + 3) > -1} if masked else {}),
    }
    start = normal(9, 14, seed=seed + 4) if warm else None
    result = sparse_code(x, atoms, method="active_set", initial_codes=start, **options)
    assert_promise(result, x, atoms, **options)


@settings(max_examples=60)
@given(st.integers(0, 999), st.floats(-9, -1), st.floats(-4, 0.5))
def test_awkward_atoms_are_safe(seed, log_distance, log_l1):
    x, atoms, l1 = normal(40, 10, seed=seed + 2), awkward(seed, 10**log_distance), 10**log_l1
    result = sparse_code(x, atoms, l1, method="active_set")
    exact = sparse_code(x.astype("float64"), atoms, l1, method="active_set", tolerance=1e-7)
    problem = Problem(x, atoms, l1)
    # Optimality, checked without the solver: no atom pulls harder than the penalty.
    assert np.abs(2 * problem.residual(exact.codes) @ atoms.T).max() <= l1 * (1 + 1e-6)
    assert (problem.objective(result.codes) - exact.objective <= result.gap).all()
    assert not result.codes[:, 0].any()


@precisions
def test_many_active_atoms_that_come_and_go(dtype):
    x, atoms = normal(20, 90).astype(dtype), normal(200, 90, seed=1) + 0.3
    result = sparse_code(x, atoms, 0.2, method="active_set")
    assert result.iterations > 1.2 * (result.codes != 0).sum(1).max() > 90
    assert_promise(result, x, atoms, 0.2)


def test_ordinary_float32_problems_need_no_second_try(monkeypatch):
    tried, solve = [], _cpu.driver._lasso
    monkeypatch.setattr(_cpu.driver, "_lasso", lambda *a: tried.append(a[1]) or solve(*a))
    sparse_code(normal(200, 90), normal(200, 90, seed=1) + 0.3, 4.0)
    assert tried == ["float32"]


@precisions
@pytest.mark.parametrize("l1", [1e-3, 1e-5])
def test_exact_recovery(dtype, l1):
    x, atoms, codes = planted(dtype)
    found = sparse_code(x, atoms, l1).codes
    assert np.median((found != 0).sum(1)) == 4
    assert_allclose(found, codes, atol=3 * l1)


def test_float64_is_solved_to_float64():
    x, atoms = normal(6, 12).astype("float64"), normal(20, 12, seed=1)
    assert_promise(sparse_code(x, atoms, 0.7, tolerance=1e-12), x, atoms, 0.7, 1e-12)


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_extreme_scales_and_any_layout(scale):
    x, atoms = normal(12, 12), normal(20, 12, seed=1)
    scaled = np.asfortranarray(x * scale)
    scaled.flags.writeable = False
    found = sparse_code(scaled, atoms.T.copy().T, scale).codes / scale
    assert_allclose(found, sparse_code(x, atoms, 1.0).codes, atol=1e-4)


def forward_selection(x, atoms, count):
    """The squared residual after trying every atom at every step."""
    chosen = []
    for _ in range(count):
        fits = [atoms[[*chosen, atom]].T for atom in range(len(atoms))]
        errors = [np.square(x - fit @ np.linalg.lstsq(fit, x)[0]).sum() for fit in fits]
        chosen.append(np.argmin(errors))
    return min(errors)


@precisions
@pytest.mark.parametrize("masked", [False, True])
def test_omp_takes_the_best_atom_at_each_step(dtype, masked):
    x, atoms = normal(7, 10).astype(dtype), awkward(1, 0.3) * np.exp(normal(24, 1, seed=5))
    seen = normal(7, 10, seed=6) > (-1 if masked else -9)
    result = omp(x, atoms, nonzeros=4, mask=seen if masked else None)
    expected = [forward_selection(r[m], atoms[:, m], 4) for r, m in zip(x, seen, strict=True)]
    assert_allclose(result.objective, expected, 1e-4)
    assert_allclose(np.square((x - result.codes @ atoms) * seen).sum(1), expected, 1e-4)
    assert ((result.codes != 0).sum(1) == 4).all()
    assert (result.codes.dtype, result.iterations, result.converged) == (dtype, 4, True)


@precisions
@pytest.mark.parametrize("angle", [4e-3, 1e-5])
def test_omp_tells_nearly_parallel_atoms_apart(dtype, angle):
    atoms = np.zeros((1024, 2))
    atoms[:2] = [np.cos(angle), np.sin(angle)], [1, 0]
    codes = omp(np.array([[1, -angle / 4]], dtype), atoms, nonzeros=1).codes
    assert np.flatnonzero(codes).tolist() == [1]


@precisions
@pytest.mark.parametrize("count", [1, 3])
def test_omp_takes_the_best_atoms_for_rows_with_a_large_constant(dtype, count):
    x, atoms = (1 + 0.002 * normal(8, 10)).astype(dtype), 1 + 0.002 * normal(30, 10, seed=1)
    expected = [forward_selection(row, atoms.astype(float), count) for row in x.astype(float)]
    assert_allclose(omp(x, atoms, nonzeros=count).objective, expected, 1e-4)


def test_ordinary_float32_pursuits_need_no_second_try(monkeypatch):
    tried, solve = [], _cpu.driver._omp
    monkeypatch.setattr(_cpu.driver, "_omp", lambda *a, **k: tried.append(1) or solve(*a, **k))
    omp(normal(200, 90), normal(200, 90, seed=1) + 0.3, nonzeros=10)
    assert len(tried) == 1


def test_a_kernel_runs_although_its_cache_cannot_be_written(monkeypatch):
    from numba.core import caching

    refused = []

    def full(*_):
        refused.append(True)
        raise OSError(errno.ENOSPC, "No space left on device")

    def double(x):
        return 2 * x

    monkeypatch.setattr(caching.IndexDataCacheFile, "_open_for_write", full)
    assert _cpu.primitives.kernel(double)(4) == 8
    assert refused


@precisions
def test_omp_recovers_planted_codes_and_stops(dtype):
    x, atoms, codes = planted(dtype)
    for found in (omp(x, atoms, nonzeros=10).codes, omp(x, atoms, error=0).codes):
        assert_array_equal(found != 0, codes != 0)
        assert_allclose(found, codes, atol=1e-5)


@given(st.integers(0, 999), st.floats(-9, -1), st.floats(-6, 1))
def test_omp_stops_at_the_first_count_within_the_error(seed, log_distance, log_error):
    x, atoms, error = normal(30, 10, seed=seed + 2), awkward(seed, 10**log_distance), 10**log_error
    result = omp(x, atoms, error=error)
    assert (result.objective <= error).all()
    assert_allclose(np.square(x - result.codes @ atoms).sum(1), result.objective, 1e-3, 1e-6)
    if result.iterations > 1:
        assert omp(x, atoms, nonzeros=result.iterations - 1).objective.max() > error


def test_omp_says_what_it_cannot_do():
    with pytest.warns(ConvergenceWarning, match="did not reach error=0.5 for 1 of 2"):
        assert not omp([[1, 0], [1, 1]], [[1, 0], [2, 0]], error=0.5).converged
    with pytest.raises(ValueError, match="needs `nonzeros` or `error`"):
        omp([[1]], [[1]])
    with pytest.raises(ValueError, match=r"x.shape=\(1, 2\)"):
        omp([[1, 2]], [[1]], nonzeros=1)
    assert omp(np.zeros((0, 2)), np.eye(2), nonzeros=5).codes.shape == (0, 2)


@pytest.mark.filterwarnings("ignore::keras_contrast.solvers.ConvergenceWarning")
@pytest.mark.parametrize("method", ["auto", "admm"])
@pytest.mark.parametrize("distance", [1e-7, 1e-5])
def test_the_gap_holds_for_unpenalised_atoms_that_are_nearly_parallel(method, distance):
    x, atoms = normal(6, 12), normal(20, 12, seed=1).astype("float64")
    atoms[4:8], atoms[8:] = atoms[:4] + distance * atoms[4:8], 0
    result = sparse_code(x, atoms, 0, method=method, max_iterations=200)
    reached, best = map(Problem(x, atoms, 0).objective, (result.codes, x @ np.linalg.pinv(atoms)))
    assert_allclose(result.objective, reached, 1e-5)
    assert (reached - best <= result.gap + 1e-6 * best).all()
    assert not result.converged or (reached <= 1.0001 * best).all()


def test_the_objective_is_that_of_the_codes_even_if_float32_cannot_hold_them():
    x, powers = normal(6, 12), np.linspace(0, 1, 12) ** np.arange(20)[:, None]
    with pytest.warns(ConvergenceWarning):
        result = sparse_code(x, powers, 0, max_iterations=200)
    assert_allclose(result.objective, Problem(x, powers, 0).objective(result.codes), 1e-5)


@precisions
@pytest.mark.parametrize("count", [15, 16, 17, 600])
def test_a_sample_does_not_depend_on_its_batch(dtype, count):
    x, atoms = normal(count, 8).astype(dtype), normal(70, 8, seed=1)
    x *= np.exp(normal(count, 1, seed=2))
    for solve in (lambda x: sparse_code(x, atoms, 1.0), lambda x: omp(x, atoms, nonzeros=3)):
        assert_allclose(solve(x).codes, solve(x[::-1]).codes[::-1], atol=1e-4)


def test_an_error_in_any_thread_reaches_the_caller():
    def task(piece):
        if piece[-1] == 999:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        _cpu.driver._in_threads(lambda: task, np.arange(1000))
