import keras
import pytest

import keras_contrast as kc
from keras_contrast._fingerprint import describe, refuse_changed

pytestmark = pytest.mark.on("torch")


def test_the_error_names_the_setting_and_both_values():
    old, new = (
        describe({"model": kc.models.DPSD(kc.layers.LISTAEncoder(units))}) for units in (4, 5)
    )
    expected = r"`where` holds .* in model.encoder.units \(was 4, now 5\)\. .* where='runs'"
    with pytest.raises(ValueError, match=expected):
        refuse_changed(old, new, "where", "runs")


def without(description, key):
    """What a release that lacked the argument would have stored."""
    if isinstance(description, list):
        return [without(part, key) for part in description if part != key]
    if isinstance(description, dict):
        return {name: without(part, key) for name, part in description.items() if name != key}
    return description


def dense_last(count, **options):
    layers = [keras.layers.Identity() for _ in range(count)]
    return keras.Sequential([*layers, keras.layers.Dense(2, **options)])


@pytest.mark.parametrize(
    ("make", "key", "value"),
    [
        (lambda **given: kc.models.ContrastiveNoise(2, **given), "reference", "marginals"),
        (lambda **given: kc.models.DPSD(kc.layers.LISTAEncoder(2, **given)), "steps", 7),
        (lambda **given: dense_last(70, **given), "use_bias", False),
        (lambda **given: dense_last(1, **given), "kernel_initializer", "he_normal"),
        (keras.optimizers.Adam, "amsgrad", True),
        (keras.callbacks.EarlyStopping, "start_from_epoch", 3),
        (kc.training.Pretraining, "epochs", 123),
    ],
)
def test_an_argument_of_a_later_release_counts_only_if_it_is_used(make, key, value):
    usual = describe({"it": make()})
    saved = without(usual, key)
    assert saved != usual
    refuse_changed(saved, usual, "directory", "runs")
    with pytest.raises(ValueError, match=f"differs in it.*{key}"):
        refuse_changed(saved, describe({"it": make(**{key: value})}), "directory", "runs")
