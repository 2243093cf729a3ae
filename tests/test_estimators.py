import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import decomposition, exceptions
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import normalize
from sklearn.utils.estimator_checks import check_estimator
from support import normal

import keras_contrast as kc
from keras_contrast.solvers import _cpu, _sparse_code

pytestmark = pytest.mark.on("tensorflow")
X, ATOMS = normal(30, 10).astype("float64"), normalize(normal(14, 10, seed=1).astype("float64"))


def planted(count):
    """Sums of two of the atoms."""
    random, codes = np.random.default_rng(0), np.zeros((count, 14))
    for row in codes:
        row[random.choice(14, 2, replace=False)] = random.uniform(1, 2, 2) * random.choice(
            [-1, 1], 2
        )
    return codes @ ATOMS, codes


@pytest.mark.parametrize(
    "make",
    [
        lambda: kc.estimators.SparseCoder(),
        lambda: kc.estimators.DictionaryLearning(max_iter=5, transform_algorithm="lasso_lars"),
    ],
)
def test_scikit_learns_checks(make):
    results = check_estimator(make(), on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 40


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"transform_algorithm": "lasso_lars", "transform_alpha": 0.3, "split_sign": True},
        {"transform_algorithm": "lasso_cd", "positive_code": True},
        {"transform_algorithm": "threshold", "transform_alpha": 0.3},
        {"transform_algorithm": "threshold", "positive_code": True},
    ],
)
def test_codes_are_scikit_learns(options):
    ours = kc.estimators.SparseCoder(ATOMS, **options)
    theirs = decomposition.SparseCoder(ATOMS, **options)
    codes = ours.transform(X)
    assert_allclose(codes, theirs.transform(X), atol=1e-5)
    assert_allclose(ours.inverse_transform(codes), theirs.inverse_transform(codes), atol=1e-12)
    assert len(ours.fit(X).get_feature_names_out()) == codes.shape[1]


@pytest.mark.parametrize("batch_size", [None, 50])
def test_learning_finds_planted_atoms(batch_size):
    x = planted(500)[0]
    learner = kc.estimators.DictionaryLearning(
        14, alpha=0.3, max_iter=100, batch_size=batch_size, random_state=0
    ).fit(x)
    assert np.sum(np.abs(learner.components_ @ ATOMS.T).max(0) > 0.99) >= 12
    best = kc.solvers.sparse_code(x, learner.components_, 0.6).objective.sum() / 2
    assert learner.error_[-1] == pytest.approx(best, 0.01)


def test_parts_that_come_in_turn_teach_the_planted_atoms_across_a_pickle():
    parts = np.split(planted(500)[0], 25)
    learner = kc.estimators.DictionaryLearning(14, alpha=0.3, random_state=0)
    for _ in range(20):
        learner = pickle.loads(pickle.dumps(learner))
        for part in parts:
            learner.partial_fit(part)
    assert np.sum(np.abs(learner.components_ @ ATOMS.T).max(0) > 0.99) >= 12
    assert learner.n_iter_ == 500


def test_partial_fit_goes_on_from_fit():
    def learner(passes):
        options = {"alpha": 0.2, "batch_size": 10, "random_state": 0, "tol": 0}
        return kc.estimators.DictionaryLearning(14, max_iter=passes, **options).fit(X)

    assert_allclose(learner(1).partial_fit(X).components_, learner(2).components_)


@pytest.mark.parametrize("kind", [exceptions.ConvergenceWarning, kc.solvers.ConvergenceWarning])
def test_unsolved_codes_warn_in_scikit_learns_terms(kind, monkeypatch):
    options = {"transform_algorithm": "lasso_cd", "transform_alpha": 0.01, "transform_max_iter": 1}
    monkeypatch.setattr(_sparse_code, "_solve", lambda problem, _: _cpu.lasso(problem))
    with pytest.warns(kind, match="Raise `transform_max_iter`"):
        kc.estimators.SparseCoder(ATOMS, **options).transform(X)
    monkeypatch.setattr(
        _sparse_code, "_solve", lambda problem, _: _cpu.lasso(problem._replace(max_iterations=1))
    )
    with pytest.warns(kind, match="Raise `alpha`"):
        kc.estimators.DictionaryLearning(alpha=0.01, max_iter=1).fit(X)


def test_a_pass_is_scikit_learns():
    options = {"alpha": 0.2, "max_iter": 2, "dict_init": ATOMS, "code_init": np.zeros((30, 14))}
    ours = kc.estimators.DictionaryLearning(14, **options).fit(X)
    theirs = decomposition.DictionaryLearning(14, **options).fit(X)
    assert_allclose(ours.components_, theirs.components_, atol=1e-6)


def test_positive_atoms_and_a_callback():
    seen = []
    options = {"positive_dict": True, "callback": seen.append, "max_iter": 3}
    learner = kc.estimators.DictionaryLearning(50, alpha=0.1, **options).fit(X)
    assert learner.components_.min() == 0
    assert [step["error"] for step in seen] == learner.error_


def test_a_grid_search_over_a_pipeline():
    x, codes = planted(200)
    coder = kc.estimators.SparseCoder(ATOMS, transform_algorithm="lasso_cd", split_sign=True)
    pipeline = make_pipeline(coder, LogisticRegression(C=100))
    search = GridSearchCV(pipeline, {"sparsecoder__transform_alpha": [50, 0.1]}, cv=2)
    search.fit(x, codes[:, :4].any(1))
    assert search.best_params_ == {"sparsecoder__transform_alpha": 0.1}
    assert search.best_score_ > 0.95


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"transform_algorithm": "lars"}, "transform_algorithm='lars'"),
        ({"positive_code": True}, "positive_code"),
        ({"dictionary": ATOMS[:, :3]}, "the atoms have 3"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(ValueError, match=message):
        kc.estimators.SparseCoder(**options).fit(X)


def test_hidden_values_are_not_taken_for_data():
    coder, learner = kc.estimators.SparseCoder(ATOMS), kc.estimators.DictionaryLearning(3)
    for use in (coder.fit, coder.transform, learner.fit):
        with pytest.raises(ValueError, match="`X` must have no masked entries"):
            use(np.ma.masked_less(X, 0))
