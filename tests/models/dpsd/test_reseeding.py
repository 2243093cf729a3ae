import keras
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import array, normal, perturb

from keras_contrast.data import extract_patches, sample_photographs
from keras_contrast.layers import LISTAEncoder, TanhEncoder, UnrolledLISTA
from keras_contrast.models import DPSD

pytestmark = pytest.mark.on("torch")
DEAD, LIVE = [0, 2], [1, 3, 4, 5]


def with_dead_atoms(encoder, x, *args, **options):
    """A model that cannot move, but for its optimiser's state, with a zero and a repeated atom."""
    window = getattr(encoder, "kernel_size", None)
    atoms = normal(6, *(window or ()), x.shape[-1], seed=1)
    atoms[0], atoms[2] = 0, -atoms[1]
    model = DPSD(encoder, *args, max_iterations=3, dictionary=atoms, **options)
    model.compile(keras.optimizers.Adam(0.0), jit_compile=False, run_eagerly=True)
    model.build(x.shape)
    return model


def across_one_reseeding(model, *data):
    """The values of all variables before the reseeding and after it, by name, and the history."""
    seen = []

    def look(*_):
        named = [(v.name, v) for v in model.weights]
        named += [(v.name.rsplit("_", 2)[-2:], v) for v in model.optimizer.variables]
        seen.append({"_".join(np.ravel(name)): np.array(v.numpy()) for name, v in named})

    watch = keras.callbacks.LambdaCallback(on_epoch_begin=look, on_epoch_end=look)
    history = model.fit(*data, batch_size=64, epochs=2, callbacks=[watch], verbose=0).history
    return seen[1], seen[2], history


def expected_filters(x, kernel, atoms):
    """Along the new atoms, and neither longer nor louder than the median live filter."""
    if x.ndim == 4:
        x = x.reshape(4, 2, 3, 2, 3, 2).swapaxes(2, 3)
    live, new = kernel.reshape(-1, 6).T[LIVE], atoms[DEAD].reshape(2, -1)
    tiles = np.float64(x).reshape(-1, new.shape[1])
    length, loudness = (np.median(np.linalg.norm(m, axis=1)) for m in (live, live @ tiles.T))
    filters = [atom * min(length, loudness / np.linalg.norm(tiles @ atom)) for atom in new]
    return np.reshape(filters, atoms[DEAD].shape)


@pytest.mark.parametrize(
    "shape", [pytest.param((16, 8), marks=pytest.mark.on("tensorflow", "jax")), (4, 6, 6, 2)]
)
def test_revived_units_match_the_live_ones(shape):
    x, encoder = normal(*shape), LISTAEncoder(6, 3 if len(shape) == 4 else None)
    model = with_dead_atoms(encoder, x, 2)
    perturb(encoder, shape, 0.05)
    kernel = array(encoder.kernel).reshape(-1, 6)
    encoder.set_kernel(
        (0.05 * kernel / np.linalg.norm(kernel, axis=0)).reshape(encoder.kernel.shape)
    )
    encoder.shrink.set_weights(
        [np.array([9, 0.1, 9, -0.2, 0.2, 0.4]), np.array([9, 1, 9, 2, 2, 3])]
    )
    before, after, history = across_one_reseeding(model, x, np.arange(len(x)) % 2)

    assert history["dead_atoms"] == [2, 0]
    assert history["prediction"][1] < 3 * history["prediction"][0]
    expected = expected_filters(x, array(encoder.kernel), model.dictionary)
    assert_allclose(np.moveaxis(array(encoder.kernel), -1, 0)[DEAD], expected, atol=1e-6)
    assert_allclose(array(encoder.threshold), [0.2, 0.1, 0.2, 0.2, 0.2, 0.4])
    assert_allclose(after["log_beta"][DEAD], 2)
    assert not array(encoder.inhibition)[DEAD].any()
    assert not array(encoder.inhibition)[:, DEAD].any()
    assert_array_equal(after["inhibition"][LIVE][:, LIVE], before["inhibition"][LIVE][:, LIVE])
    assert before["atoms_momentum"][2].any()
    assert not after["atoms_momentum"][DEAD].any()
    assert not after["threshold_momentum"][DEAD].any()
    assert_allclose(after["atoms_velocity"][DEAD], before["atoms_velocity"][LIVE].mean(), 1e-5)
    for name in ("atoms", "atoms_momentum", "atoms_velocity"):
        assert_array_equal(after[name][LIVE], before[name][LIVE])


@pytest.mark.parametrize(
    ("encoder", "shape"),
    [(lambda: TanhEncoder(6), (16, 8)), (lambda: keras.layers.Conv1D(6, 3), (4, 9, 2))],
)
def test_other_encoders_get_filters_like_the_live_ones(encoder, shape):
    model = with_dead_atoms(encoder(), normal(*shape))
    before, after, _ = across_one_reseeding(model, normal(*shape))
    expected = expected_filters(normal(*shape), before["kernel"], after["atoms"])
    assert_allclose(np.moveaxis(after["kernel"], -1, 0)[DEAD], expected, 1e-5)


def test_every_step_of_an_unrolled_encoder_gets_the_new_atoms():
    model = with_dead_atoms(UnrolledLISTA(6, steps=2), x := normal(16, 8))
    perturb(model.encoder, x.shape)
    before, after, _ = across_one_reseeding(model, x)
    expected = [expected_filters(x, bank, after["atoms"]).T for bank in before["kernels"]]
    assert_allclose(after["kernels"][..., DEAD], expected, atol=1e-6)
    typical = np.median(np.abs(before["thresholds"][:, LIVE]), axis=1)
    assert_allclose(after["thresholds"][:, DEAD].T, [typical, typical])


def test_revived_units_answer_no_louder_than_the_live_ones():
    """Residuals lie along the strong components of photographs, and young filters do not."""
    x = extract_patches(sample_photographs(), 10, 32, seed=0)
    x = (x - x.mean()) / x.std()
    model = with_dead_atoms(LISTAEncoder(6, 5, seed=0), x)
    _, _, history = across_one_reseeding(model, x)
    assert history["dead_atoms"][0] >= 2
    responses = np.sqrt(np.mean(array(keras.ops.conv(x, model.encoder.kernel)) ** 2, (0, 1, 2)))
    assert responses[DEAD].max() < 1.2 * np.median(responses[LIVE])


@pytest.mark.filterwarnings("ignore:The model does not have any trainable weights")
@pytest.mark.parametrize(
    "options",
    [{"trainable": False, "sparsity": 0.5}, {"train_dictionary": False}, {"reseed": False}],
)
def test_what_may_not_be_reseeded_is_only_reported(options):
    model = with_dead_atoms(LISTAEncoder(6), x := normal(16, 8), **options)
    before = model.get_weights()
    assert model.fit(x, epochs=2, verbose=0).history["dead_atoms"] == [2, 2]
    for weight, old in zip(model.get_weights(), before, strict=True):
        assert_allclose(weight, old, atol=1e-6)


def test_a_resumed_run_reseeds_as_an_unbroken_one_does():
    x = normal(16, 8)
    whole, resumed = (with_dead_atoms(LISTAEncoder(6, seed=0), x) for _ in range(2))
    whole.fit(x, epochs=2, verbose=0)
    resumed.fit(x, initial_epoch=1, epochs=2, verbose=0)
    assert whole.dictionary[0].any()
    assert_allclose(resumed.dictionary, whole.dictionary, atol=1e-5)
