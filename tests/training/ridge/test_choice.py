import keras
import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import array, normal

from keras_contrast import layers
from keras_contrast.training import choose_features, fit_ridge_classifier
from keras_contrast.training._ridge.choice import judged

pytestmark = pytest.mark.on("torch")
Y = np.arange(120) % 4


def test_a_network_that_knows_only_the_specimens_loses_once_they_are_named():
    specimens = np.arange(120) % 24
    x = np.hstack([normal(24, 60)[specimens], 2 * np.eye(4, 60, dtype="float32")[Y]])
    x += np.repeat(np.float32([0.3, 0.7]), 60) * normal(120, 120, seed=1)
    assert choose_features(halves(x), x, Y).accuracies["left",] > 0.95
    assert choose_features(halves(x), x, Y, groups=specimens).names == ("right",)


def halves(x):
    """Two networks, each of which reads half of the values. The second's are far larger."""
    width, images = x.shape[1] // 2, keras.Input(x.shape[1:])
    return {
        "left": keras.Model(images, images[:, :width]),
        "right": keras.Model(images, images[:, width:] * 1000),
    }


def test_a_useless_network_is_left_out():
    x = normal(120, 80)
    x[:, 40:44] += 2.5 * np.eye(4)[Y]
    networks = halves(x)
    choice = choose_features(networks, x, Y)
    assert choice.names == ("right",)
    assert choice.network.output_shape == (None, 40)
    assert choice.accuracies["left",] < 0.4 < 0.7 < choice.accuracies["right",]


def test_networks_that_complement_each_other_are_joined_as_equals():
    x = normal(120, 8)
    x[:, 0], x[:, 4] = x[:, 0] + 8 * (Y % 2), x[:, 4] + 8 * (Y // 2)
    choice = choose_features(halves(x), x, Y)
    assert choice.names == ("left", "right")
    model = keras.Sequential([choice.network, keras.layers.Dense(4)])
    assert max(fit_ridge_classifier(model, x, Y, verbose=0).values()) > 0.95


def test_the_chosen_model_takes_any_size_and_pixel_type_whatever_its_networks_are(tmp_path):
    def pooled(pooling):
        return keras.Sequential([keras.Input((None, None, 1)), pooling()], name="alike")

    pixels = np.random.default_rng(0).integers(0, 256, (4, 6, 6, 1), "uint8")
    pools = {"mean": keras.layers.GlobalAvgPool2D, "peak": keras.layers.GlobalMaxPool2D}
    choice = choose_features({n: pooled(pool) for n, pool in pools.items()}, pixels / 255, Y[:4])
    choice.network.save(tmp_path / "chosen.keras")
    loaded, part = keras.saving.load_model(tmp_path / "chosen.keras"), pixels[:, :3]
    assert_allclose(loaded.predict(part, verbose=0), array(choice.network(part / 255)), 1e-5)


def test_the_choice_does_not_flatter_the_accuracy_of_noise():
    best, corrected = [], []
    for seed in range(30):
        features = {str(i): normal(40, 6, seed=10 * seed + i) for i in range(6)}
        names, accuracies, optimism = judged(features, Y[:40] % 2, {})
        best.append(accuracies[names])
        corrected.append(accuracies[names] - optimism)
    assert np.mean(best) > 0.58
    assert np.mean(corrected) < 0.55


def test_damping_that_hides_the_classes_does_not_count_against_a_network():
    x = normal(120, 20)
    x[:, 0] += 6 * (Y % 2)
    (projection := layers.InvariantProjection(1)).adapt(x, x * np.r_[-1, np.ones(19)])
    features = {
        "damped": keras.ops.convert_to_numpy(projection(x)),
        "noise": normal(120, 5, seed=1),
    }
    assert judged(features, Y % 2, {"damped": projection})[1]["damped",] > 0.95
    assert judged(features, Y % 2, {})[1]["damped",] < 0.7


def test_with_one_image_a_class_all_are_joined():
    choice = choose_features(halves(x := normal(4, 8)), x, Y[:4])
    assert choice.names == ("left", "right")
    assert np.isnan(list(choice.accuracies.values())).all()


@pytest.mark.parametrize(
    "change", [{"networks": {}}, {"x": "folder"}, {"y": Y[:5]}, {"y": 0 * Y}, {"y": Y.astype(str)}]
)
def test_bad_input(change):
    x = normal(120, 8)
    with pytest.raises(ValueError, match=f"`{next(iter(change))}`"):
        choose_features(**{"networks": halves(x), "x": x, "y": Y} | change)
