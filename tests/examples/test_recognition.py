"""The paper's two networks, at full size, on a few textures."""

import keras
import numpy as np
from support import example_marks

from keras_contrast import data, models

pytestmark = example_marks


def assert_is_like(folder, network):
    saved = keras.saving.load_model(folder / "model.keras")
    for stage, papers in zip(saved.stages, network.stages, strict=True):
        assert list(map(type, stage.steps())) == list(map(type, papers.steps()))
        assert stage.encoder.connection_table.sum() == papers.encoder.connection_table.sum()
        assert stage.encoder.kernel.shape == papers.encoder.kernel.shape
    assert saved.classifier.kernel.shape == network.classifier.kernel.shape


def test_cifar10(example, printed):
    (x, y, _), (x_test, y_test, _) = (
        data.sample_textures(32, per_class=10, split=split) for split in ("train", "test")
    )
    np.savez("tiny.npz", x_train=x, y_train=y, x_test=x_test, y_test=y_test)
    folder = example("cifar10 --data tiny.npz --epochs 6", PATCHES=256, BATCH=15)
    assert printed(r"Test accuracy: (\S+)%").item() > 60
    assert_is_like(folder, models.cifar10_network(num_classes=3))


def test_caltech101(example, printed, histories):
    x, y, _ = data.sample_textures(128, per_class=4)
    np.savez("tiny.npz", x_train=x, y_train=y)
    folder = example("caltech101 --data tiny.npz --epochs 8", PER_CLASS=2, PATCHES=256)
    assert printed(r"Test accuracy: (\S+)%").item() > 60
    # The ridge classifier would reach that on random filters too, but it is fixed during `fit`.
    first, *_, last = histories[-1]["loss"]
    assert last < first - 0.03
    assert_is_like(folder, models.caltech101_network(num_classes=3))
