import numpy as np
import pytest
from support import array, normal

from keras_contrast import analysis, layers, models

pytestmark = pytest.mark.on("tensorflow", "jax", "torch")


def test_recovers_the_input_of_an_injective_stage_and_leaves_it_unchanged():
    model = models.Recognizer([layers.TanhEncoder(8, 3, padding="same", seed=0)], 2)
    x = 0.5 * normal(2, 6, 6, 1)
    model(x)
    before = model.get_weights()
    found = analysis.invert(model, model.feature_maps(x), seed=0)
    np.testing.assert_allclose(found, x, atol=0.02)
    assert all((a == b).all() for a, b in zip(before, model.get_weights(), strict=True))
    with pytest.raises(ValueError, match=r"features\.shape"):
        analysis.invert(model, array(model(x)))
