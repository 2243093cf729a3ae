import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keras_contrast.data import mean_per_class_accuracy, split_per_class


@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.lists(st.integers(3, 9), min_size=1, max_size=5), st.integers(1, 3), st.integers(0, 99))
def test_split_is_a_balanced_partition(counts, per_class, seed):
    labels = np.random.default_rng(seed).permutation(np.repeat(range(len(counts)), counts))
    chosen, others = split_per_class(labels, per_class, seed=seed)
    assert np.bincount(labels[chosen]).tolist() == [per_class] * len(counts)
    assert sorted([*chosen, *others]) == list(range(len(labels)))


def test_split_depends_on_the_seed_alone():
    a, b, c = (set(split_per_class(np.arange(99) % 3, 5, seed=seed)[0]) for seed in (0, 0, 1))
    assert a == b != c


def test_small_class_is_named():
    with pytest.raises(ValueError, match=r"at most 1, the size of class 7\. Received: per_class=2"):
        split_per_class([0, 0, 7], 2)


@pytest.mark.parametrize("labels", [[0, 0, 0, 2], [[0], [0], [0], [2]], np.eye(3)[[0, 0, 0, 2]]])
@pytest.mark.parametrize("predictions", [[0, 1, 1, 2], np.eye(3)[[0, 1, 1, 2]] * 5 - 9])
def test_mean_per_class_accuracy(labels, predictions):
    assert mean_per_class_accuracy(labels, predictions) == pytest.approx((1 / 3 + 1) / 2)


def test_bad_predictions():
    with pytest.raises(ValueError, match=r"predictions.shape=\(1,\)"):
        mean_per_class_accuracy([0, 1], [0])
    with pytest.raises(ValueError, match=r"predictions\[0\]=0.3"):
        mean_per_class_accuracy([0, 1], [[0.3], [0.9]])
