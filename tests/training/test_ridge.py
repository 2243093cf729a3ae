import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import array, tensorflow_only

from keras_contrast import data, layers, models
from keras_contrast.training import _ridge, fit_ridge_classifier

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


def test_matches_refitting_without_each_image(monkeypatch):
    monkeypatch.setattr(_ridge, "_FEATURES_AT_ONCE", 7)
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


def test_a_class_without_images_is_never_predicted():
    model = network(classes=4)
    fit_ridge_classifier(model, X, Y, verbose=0)
    assert set(array(model(X)).argmax(1)) == {0, 1, 2}


@tensorflow_only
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
        ({"x": X[:1], "y": Y[:1]}, r"len\(x\)=1"),
        ({"x": np.zeros((10_001, 1, 1, 1)), "y": np.zeros(10_001, int)}, "2 to 10000"),
        ({"x": X * np.nan}, "finite"),
    ],
)
def test_bad_input_leaves_the_classifier_alone(arguments, message):
    model = network()
    before = array(model(X))
    with pytest.raises(ValueError, match=message):
        fit_ridge_classifier(model, **{"x": X, "y": Y, "verbose": 0} | arguments)
    assert_allclose(array(model(X)), before)
