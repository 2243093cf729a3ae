"""What a DPSD offers besides `fit`."""

import keras
import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose
from support import array, assert_matches, normal, perturb

from keras_contrast.layers import LISTAEncoder, TanhEncoder, UnrolledLISTA
from keras_contrast.models import DPSD

X, ATOMS = normal(6, 8), normal(12, 8, seed=1)
UNIT = ATOMS / np.linalg.norm(ATOMS.astype("float64"), axis=1, keepdims=True)


def dense(*args, **options):
    return perturb(DPSD(TanhEncoder(12), *args, dictionary=3 * ATOMS, **options), X.shape, 0)


def objective(x, codes, atoms):
    return np.square(x - codes @ atoms).sum(1) + 0.5 * np.abs(codes).sum(1)


def functional(output_of):
    inputs = keras.Input(X.shape[1:])
    return keras.Model(inputs, output_of(inputs))


def test_the_starting_dictionary_is_normalised_and_survives_cloning():
    model = dense(train_dictionary=False)
    clone = DPSD.from_config(model.get_config())
    for _ in range(2):
        clone.build(X.shape)
    assert_allclose([model.dictionary, clone.dictionary], [UNIT, UNIT], atol=1e-6)
    assert [w.name for w in clone.non_trainable_weights] == ["atoms"]
    with pytest.raises(ValueError, match="axis -1 of input shape to have value 8"):
        clone.build((None, 9))


@pytest.mark.on("tensorflow", "jax", "torch")
def test_decoding_has_the_true_gradient_and_is_saved_in_a_functional_model(tmp_path):
    model = dense()
    autoencoder = functional(lambda x: model.decode(model(x)))

    def formula(x, *weights):
        named = dict(zip((w.name for w in autoencoder.trainable_weights), weights, strict=True))
        atoms = named["atoms"] / np.linalg.norm(named["atoms"], axis=1, keepdims=True)
        return named["gain"] * np.tanh(x @ named["kernel"] + named["bias"]) @ atoms

    assert_matches(autoencoder, X, formula)
    perturb(autoencoder, X.shape).save(tmp_path / "model.keras")
    decoded = model.decode(array(model(X)))
    assert isinstance(decoded, np.ndarray)
    assert_allclose(array(keras.saving.load_model(tmp_path / "model.keras")(X)), decoded, atol=1e-5)


def test_energy_is_the_objective_at_its_minimum_or_at_given_codes():
    model, codes = dense(), normal(6, 12)

    def minimum(x):
        def smooth(z):
            return np.square(z @ UNIT - x).sum(), 2 * UNIT @ (z @ UNIT - x)

        return reference.minimize_l1(smooth, 12, 0.5)

    assert_allclose(model.energy(X), [minimum(x) for x in X], 2e-4)
    assert_allclose(model.energy(X, codes), objective(X, codes, UNIT), 1e-5)
    assert_allclose(
        array(functional(lambda x: model.energy(x, model(x)))(X)),
        objective(X, array(model(X)), UNIT),
        1e-5,
    )


@pytest.mark.on("tensorflow", "jax", "torch")
def test_the_minimal_energy_of_a_tensor_has_a_gradient():
    model = dense(trainable=False)
    best = model.infer(X, tolerance=1e-6).astype("float64")
    # At a minimum the codes may be held fixed.
    assert_matches(functional(model.energy), X, lambda x: objective(x, best, UNIT))


def test_classify_keeps_a_tensor_symbolic():
    model = perturb(dense(3), X.shape)
    assert_allclose(array(functional(model.classify)(X)), model.classify(X), atol=1e-6)


def test_infer_takes_the_solvers_options_in_the_encoders_layout():
    x = normal(2, 2, 3, 3)
    model = DPSD(LISTAEncoder(4, 3, data_format="channels_first"))
    seen = np.array([True, False])[:, None, None]
    codes = model.infer(x, mask=seen)
    assert codes.any()
    spoilt = np.where(seen, x, 100)
    assert_allclose(model.infer(spoilt, mask=seen, initial_codes=codes), codes, atol=0.02)
    masked = np.ma.array(spoilt, mask=np.broadcast_to(~seen, x.shape))
    assert_allclose(model.infer(masked), codes, atol=1e-5)
    assert_allclose(model.infer(masked, mask=None), codes, atol=1e-5)
    with pytest.raises(ValueError, match="`codes` must have no masked entries"):
        model.energy(x, np.ma.masked_equal(codes, codes.max()))
    assert not model.infer(x, l1=1e3).any()
    assert model.infer(x).min() < 0 == model.infer(x, positive=True).min()


@pytest.mark.parametrize(
    ("encoder", "shape"),
    [
        (lambda: keras.layers.Conv1D(4, 3), (8, 9, 2)),
        (lambda: UnrolledLISTA(4, 3, steps=2, data_format="channels_first"), (8, 2, 9)),
        (lambda: UnrolledLISTA(4, 3, steps=2, padding="full"), (8, 5, 4, 1)),
    ],
)
@pytest.mark.eager
@pytest.mark.on("torch")
def test_other_convolutional_encoders(encoder, shape):
    x, model = normal(*shape), DPSD(encoder(), 2, max_iterations=2)
    model.compile(keras.optimizers.Adam(0.02))
    losses = model.fit(x, np.arange(8) % 2, epochs=3, verbose=0).history["loss"]
    assert losses[-1] < losses[0]
    codes, predicted = model.infer(x, method="fista", tolerance=1e-2), array(model(x))
    assert codes.shape == predicted.shape
    by_hand = [np.square(x - model.decode(codes)), 0.5 * np.abs(codes)]
    least = model.energy(x, codes)
    assert_allclose(least, sum(a.reshape(8, -1).sum(1) for a in by_hand), 1e-4)
    assert (least < model.energy(x, predicted)).all()
    assert_allclose(array(model.as_layer()(x)), predicted, atol=1e-6)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: DPSD(TanhEncoder(5), dictionary=ATOMS).build(X.shape), r"must be \(5, 8\)"),
        (lambda: DPSD(TanhEncoder(5), dictionary=np.nan * ATOMS), "`dictionary` must hold finite"),
        (lambda: DPSD(keras.layers.Conv1D(2, 3, dilation_rate=2)), "without dilation"),
        (lambda: DPSD(TanhEncoder(5), sparsity=1), "sparsity=1"),
        (lambda: DPSD(TanhEncoder(5)).decode(X), "call `fit` or `build`"),
        (lambda: functional(dense().infer), "a symbolic tensor"),
        (lambda: dense().decode(X), r"12 atoms. Received: z.shape=\(6, 8\)"),
        (lambda: dense().energy(X, normal(5, 12)), r"len\(codes\)=5"),
        (lambda: dense().infer(X, mask=np.ones(3)), r"mask.shape=\(3,\)"),
        (lambda: dense(2).infer(X, np.zeros(6), positive=True), "no more than `max_iterations`"),
    ],
)
def test_mistakes(mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake()


@pytest.mark.on("torch")
def test_the_classifier_multiplier_scales_the_kernel_in_logits_and_energy_alike():
    y, plain, slowed = np.arange(6) % 3, dense(3), dense(3, classifier_multiplier=0.25)
    slowed = DPSD.from_config(slowed.get_config())
    slowed.build(X.shape)
    slowed.set_weights(plain.get_weights())
    slowed.classifier.kernel.assign(4 * array(plain.classifier.kernel))
    assert_allclose(slowed.classify(X), plain.classify(X), atol=1e-5)
    assert_allclose(slowed.infer(X, y), plain.infer(X, y), atol=1e-5)
