import numpy as np
import pytest
from support import normal

from keras_contrast.training import kmeans_filters

pytestmark = pytest.mark.on("torch")


def test_kmeans_filters_find_planted_patterns():
    random = np.random.default_rng(0)
    patterns = np.eye(9)[[0, 4, 8]] - 1 / 9
    members = np.arange(600) % 3
    patches = patterns[members] + 0.02 * random.normal(size=(600, 9)) + random.normal(size=(600, 1))
    kernel = kmeans_filters(patches.reshape(-1, 3, 3, 1), 3).reshape(9, 3)
    assert ((patches @ kernel).argmax(1) == members).all()
    assert (patches @ kernel).std() == pytest.approx(1, 1e-3)


def test_kmeans_filters_need_more_than_changes_of_brightness():
    with pytest.raises(ValueError, match="`patches` must vary"):
        kmeans_filters(normal(50, 1, 1, 1) + np.zeros((3, 3, 1)), 4)
