import keras
import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import array, normal, tensorflow_only

from keras_contrast import data, layers, models
from keras_contrast.training import fit_ridge_classifier
from keras_contrast.training._ridge import classifier as _ridge
from keras_contrast.training._ridge import regression as _regression

pytestmark = [pytest.mark.on("torch"), pytest.mark.eager]
X, Y, _ = data.sample_textures(12, per_class=7)
X = (X - X.mean()) / X.std()


def network(classes=3):
    stage = models.Stage(layers.LISTAEncoder(6, 3, seed=0), layers.AvgPool(4))
    return models.Recognizer([stage], classes, dropout=0.5)


def primal_ridge(features, targets, penalty):
    mean, shares = features.mean(0), targets.mean(0)
    centred = features - mean
    kernel = np.linalg.solve(centred.T @ centred + penalty * np.eye(len(mean)), centred.T @ targets)
    return lambda rows: (rows - mean) @ kernel + shares


@pytest.mark.on("tensorflow")
def test_matches_refitting_without_each_image(monkeypatch):
    monkeypatch.setattr(_regression, "_LINES_AT_ONCE", 7)
    model, x, y = network(), X[2:], Y[2:]
    accuracies = fit_ridge_classifier(model, x, y, ridges=[100, 0.05, 2], batch_size=8, verbose=0)

    features = array(model.feature_maps(x)).reshape(len(x), -1).astype("float64")
    targets, logits = np.eye(3)[y], {}
    for ridge, accuracy in accuracies.items():
        penalty = ridge * features.var(0).sum()
        left_out = np.array(
            [
                primal_ridge(np.delete(features, i, 0), np.delete(targets, i, 0), penalty)(row)
                for i, row in enumerate(features)
            ]
        )
        # Without an image, the others' mean target is no longer that of all.
        left_out += (targets - targets.mean(0)) / (len(y) - 1)
        classes = [left_out[y == label] for label in range(3)]
        centre = np.mean([rows.mean(0) for rows in classes], 0)
        spread = np.sqrt(np.mean([np.square(rows - centre).mean(0) for rows in classes], 0))
        assert accuracy == pytest.approx(
            data.mean_per_class_accuracy(y, (left_out - centre) / spread)
        )
        logits[ridge] = (primal_ridge(features, targets, penalty)(features) - centre) / spread
    assert len(set(accuracies.values())) > 1
    expected, ours = logits[max(accuracies, key=accuracies.get)], array(model(x))
    assert_allclose(ours / ours.std(), expected / expected.std(), atol=1e-3)


def test_unbalanced_classes_are_split_between_their_means():
    y = (np.arange(400) % 10 == 0).astype(int)
    x = np.random.default_rng(0).normal(size=(400, 2, 2, 1)) + 3 * y[:, None, None, None]
    model = models.Recognizer([layers.AvgPool(1)], 2)
    fit_ridge_classifier(model, x, y, verbose=0)
    assert array(model(np.multiply.outer([1.3, 1.7], np.ones((2, 2, 1))))).argmax(1).tolist() == [
        0,
        1,
    ]


def fitted(x, y, *below, **options):
    model = keras.Sequential([*below, keras.layers.Dense(y.max() + 1)])
    accuracies = fit_ridge_classifier(model, x, y, verbose=0, **options)
    return lambda rows: array(model(rows)).argmax(1), max(accuracies.values())


@pytest.mark.parametrize("counts", [(1, 20), (1, 1, 1), (20, 1, 2, 1)])
@pytest.mark.parametrize("width", [4, 100])
@pytest.mark.parametrize("copies", [1, 2])
def test_one_image_marks_a_class_but_measures_no_accuracy(counts, width, copies):
    y, truth = (np.repeat(range(len(counts)), each) for each in (counts, 50))
    x, unseen = (normal(len(c), width, seed=len(c)) + 15 * np.eye(width)[c] for c in (y, truth))
    predict, accuracy = fitted(np.tile(x, (copies, 1)), np.tile(y, copies))
    assert (predict(unseen) == truth).all()
    assert np.isnan(accuracy)


@pytest.mark.parametrize("jitter", [0, 0.03])
@pytest.mark.parametrize("width", [40, 400])
def test_copies_do_not_vouch_for_random_labels(jitter, width):
    x, y = np.tile(normal(80, width), (3, 1)), np.arange(240) % 2
    _, accuracy = fitted(x + jitter * normal(*x.shape, seed=1), y)
    assert accuracy == pytest.approx(0.5, abs=0.13)


def views_of_specimens(views):
    """Features, labels that say nothing, and the specimens' numbers."""
    specimens = np.arange(90 * views) % 90
    x = normal(90, 500)[specimens] + 0.8 * normal(len(specimens), 500, seed=1)
    return x, specimens % 3, specimens


@pytest.mark.parametrize("views", [2, 20])
def test_named_views_of_one_specimen_do_not_vouch_for_random_labels(views):
    x, y, specimens = views_of_specimens(views)
    _, accuracy = fitted(x, y, groups=[f"tile {number}" for number in specimens])
    assert accuracy == pytest.approx(1 / 3, abs=0.13)
    with pytest.raises(ValueError, match=r"groups\.shape"):
        fitted(x, y, groups=specimens[1:])


@pytest.mark.parametrize("views", [2, 6])
def test_unnamed_views_get_the_same_classifier_but_no_accuracy(views):
    x, y, _ = views_of_specimens(views)
    with pytest.warns(UserWarning, match="groups="):
        predict, accuracy = fitted(x, y)
    assert np.isnan(accuracy)
    independent, accuracy = fitted(x, y, groups=range(len(y)))
    assert accuracy > 0.8
    new = normal(50, 500, seed=2)
    assert (predict(new) == independent(new)).all()


def test_large_kinds_within_a_class_are_no_specimens():
    kinds = np.arange(120) % 6
    assert fitted(normal(6, 500)[kinds] + 0.8 * normal(120, 500, seed=1), kinds % 2)[1] == 1


def test_constant_features_score_by_chance():
    assert fitted(np.ones((600, 8), "float32"), np.arange(600) % 3)[1] == pytest.approx(1 / 3)


def test_few_labels_on_many_features_report_the_accuracy_of_new_images():
    y = np.arange(600) % 10
    x = normal(600, 3000) + 4.5 * np.eye(10, 3000)[y]
    predict, accuracy = fitted(x[:100], y[:100])
    assert accuracy == pytest.approx((predict(x[100:]) == y[100:]).mean(), abs=0.12)


def test_a_tight_class_is_not_taken_for_copies():
    y = np.arange(20) % 2
    assert fitted(normal(20, 30) * np.where(y, 1, 0.01)[:, None] + 3 * y[:, None], y)[1] == 1


@pytest.mark.parametrize("telling", [0, 1])
def test_the_labels_decide_whether_damping_is_undone(telling):
    y = np.arange(400) % 2
    x = normal(400, 60) * np.float32([1, 1] + [0.5] * 58)
    x[:, telling] += 4 * y
    x[:, 0] *= 10 if telling else 1
    (projection := layers.InvariantProjection(1)).adapt(x, x * np.float32([-1] + [1] * 59))
    damped = array(projection(x))
    predict, accuracy = fitted(x[:40], y[:40], projection)
    assert (predict(x) == y).mean() == pytest.approx(accuracy, abs=0.1)
    assert (predict(x) == y).mean() > 0.8
    assert (fitted(damped[:40], y[:40], projection=projection)[0](damped) == predict(x)).all()
    plain = fitted(damped[:40], y[:40])[0](damped)
    assert (plain == predict(x)).all() if telling else (plain == y).mean() < 0.65


def test_a_class_without_images_is_never_predicted():
    model = network(classes=4)
    fit_ridge_classifier(model, X, Y, verbose=0)
    assert set(array(model(X)).argmax(1)) == {0, 1, 2}


@pytest.mark.on("tensorflow", "jax")
def test_a_sequential_model_learns_from_images_of_mixed_sizes():
    model = keras.Sequential(
        [layers.GaussianPool(1), keras.layers.Flatten(), keras.layers.Dense(2)]
    )
    y = np.arange(8) // 4
    fit_ridge_classifier(model, [X[0, : 9 + i % 2] + 9 * y[i] for i in range(8)], y, verbose=0)
    assert array(model(np.stack([X[0], X[0] + 9]))).argmax(1).tolist() == [0, 1]


@tensorflow_only
@pytest.mark.on("tensorflow")
def test_a_stream_gives_the_same_classifier():
    import tensorflow as tf

    first, second = network(), network()
    fit_ridge_classifier(first, X, Y, verbose=0)
    fit_ridge_classifier(second, tf.data.Dataset.from_tensor_slices((X, Y)).batch(7), verbose=0)
    assert_allclose(array(first(X)), array(second(X)), atol=1e-3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"ridges": []}, "ridges"),
        ({"ridges": 0.3}, "ridges"),
        ({"ridges": [0]}, "ridges"),
        ({"projection": layers.InvariantProjection()}, "projection"),
        ({"x": X[:1], "y": Y[:1]}, r"len\(x\)=1"),
        ({"x": np.repeat(X, 2, 0), "y": np.repeat(Y, 2)}, "2 to 21 for a ridge on 24 features"),
        ({"y": Y - 1}, "the label -1"),
        ({"x": X * np.nan}, "features of `x` must be finite"),
    ],
)
def test_bad_input_leaves_the_classifier_alone(arguments, message, monkeypatch):
    monkeypatch.setattr(_ridge, "LARGEST_DOUBLE_SIDE", 21)
    monkeypatch.setattr(_ridge, "_MOST_FEATURES", 23)
    model = network()
    before = array(model(X))
    with pytest.raises(ValueError, match=message):
        fit_ridge_classifier(model, **{"x": X, "y": Y, "verbose": 0} | arguments)
    assert_allclose(array(model(X)), before)


@pytest.mark.parametrize("double_side", [4, 100])
@pytest.mark.parametrize("width", [5, 30])
def test_weighted_regression_matches_scikit_learn(width, double_side, monkeypatch):
    from sklearn.linear_model import Ridge

    monkeypatch.setattr(_regression, "LARGEST_DOUBLE_SIDE", double_side)
    monkeypatch.setattr(_regression, "_LINES_AT_ONCE", 7)
    random = np.random.default_rng(0)
    x, y = 3 + random.normal(size=(12, width)), random.normal(size=(12, 2))
    weights = np.array([0.5, 1.5] * 5 + [1, 0])
    groups = [np.array(rows) for rows in ([10], [9], [0, 5], [7, 2], [1, 3, 8])]
    regression = _regression.Regression(x.astype("float32"), y, weights)
    _, solution = regression.solve([5.0, 0.3], groups)
    penalty = 0.3 * np.average(np.square(x - regression.mean).sum(1), weights=weights)
    assert_allclose(solution.kernel.T, Ridge(penalty).fit(x, y, weights).coef_, atol=1e-5)
    expected = [
        Ridge(penalty).fit(x, y, weights * ~np.isin(range(12), rows)).predict(x[rows])
        for rows in groups
    ]
    assert_allclose(solution.left_out, np.vstack(expected) - np.average(y, 0, weights), atol=1e-5)


def test_a_large_problem_is_scored_on_a_sample_that_holds_its_rare_class(monkeypatch):
    y = np.repeat([0, 1, 2], [150, 150, 4])
    x = np.random.default_rng(0).normal(size=(len(y), 40)) + 12 * np.eye(40)[y]
    whole, sampled = (keras.Sequential([keras.layers.Dense(3)]) for _ in range(2))
    fit_ridge_classifier(whole, x, y, ridges=[0.3], verbose=0)
    for module in (_ridge, _regression):
        monkeypatch.setattr(module, "LARGEST_DOUBLE_SIDE", 30)
    assert np.bincount(y[_ridge.balanced_sample(y, np.ones(len(y)), 30)]).tolist() == [10, 10, 4]
    assert fit_ridge_classifier(sampled, x, y, ridges=[0.3], verbose=0) == {0.3: pytest.approx(1)}
    # Every image still shapes the kernel; only each class's scale comes from the sample.
    kernels = [model.get_weights()[0] for model in (whole, sampled)]
    assert_allclose(*(kernel / np.linalg.norm(kernel, axis=0) for kernel in kernels), atol=1e-4)


@pytest.mark.parametrize("double_side", [4, 100])
def test_a_tiny_ridge_on_repeated_features_stays_accurate(double_side, monkeypatch):
    monkeypatch.setattr(_regression, "LARGEST_DOUBLE_SIDE", double_side)
    x = np.tile(np.random.default_rng(0).normal(size=(500, 2)).astype("float32"), 40)
    regression = _regression.Regression(x, x[:, :1], np.ones(len(x)))
    (solution,) = regression.solve([1e-12], list(np.arange(len(x))[:, None]))
    assert_allclose(solution.left_out, x[:, :1] - x[:, 0].mean(), atol=1e-3)


def test_any_model_that_ends_in_a_dense_gets_the_same_classifier():
    body = keras.Sequential([layers.LISTAEncoder(6, 3), layers.PyramidMaxPool((2,))])
    inputs = keras.Input((None, None, 1))

    class Subclassed(keras.Model):
        def __init__(self):
            super().__init__()
            self.head, self.body = keras.layers.Dense(3), body

        def call(self, x):
            return self.head(self.body(x))

    kinds = [
        keras.Sequential([body, keras.layers.Dense(3)]),
        keras.Model(inputs, keras.Sequential([keras.layers.Dense(3)])(body(inputs))),
        Subclassed(),
    ]
    mixed = [image[: 9 + index % 4 // 2] for index, image in enumerate(X)]
    features = np.concatenate([array(body(image[None])) for image in mixed])
    fit_ridge_classifier(plain := keras.Sequential([keras.layers.Dense(3)]), features, Y, verbose=0)
    for model in kinds:
        fit_ridge_classifier(model, mixed, Y, verbose=0)
        assert_allclose(array(model(X)), array(plain(body(X))), atol=1e-3)


def test_one_unit_stands_for_two_classes():
    x, heads = X.reshape(len(X), -1), [keras.Sequential([keras.layers.Dense(n)]) for n in (1, 2)]
    for head in heads:
        fit_ridge_classifier(head, x, Y == 1, verbose=0)
    assert_allclose(array(heads[0](x)), np.diff(array(heads[1](x))), atol=1e-4)
    assert ((array(heads[0](x))[:, 0] > 0) == (Y == 1)).mean() > 0.9


def test_a_one_hot_row_without_a_class_is_refused():
    y = np.eye(3)[Y] * (np.arange(len(Y)) > 0)[:, None]
    with pytest.raises(ValueError, match="a row of zeros"):
        fit_ridge_classifier(network(), X, y, verbose=0)


def test_a_model_that_ends_otherwise_is_refused():
    model = keras.Sequential([keras.layers.Dense(3), keras.layers.Flatten()])
    with pytest.raises(ValueError, match="must end in a Dense"):
        fit_ridge_classifier(model, X, Y)
