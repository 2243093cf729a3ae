"""A layer that compiles itself, whole or in pieces, must train like one that does not."""

import keras
import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import normal, tensorflow_only

from keras_contrast import _internals, layers, models
from keras_contrast._fusion import fusing, reuse
from keras_contrast._fusion.pieces import Piecewise
from keras_contrast._ops import paths, pooling

pytestmark = [tensorflow_only, pytest.mark.compiled]
X, Y = normal(5, 12, 12, 2), normal(5, 1, seed=1)


@pytest.fixture
def compiled_calls(monkeypatch):
    """The orders of derivative left to compile, for each function that is compiled."""
    calls, recomputed = [], Piecewise.differentiable

    def spy(function, arguments, orders, *with_kept):
        calls.append(orders)
        return recomputed(function, arguments, orders, *with_kept)

    monkeypatch.setattr(fusing, "_FEWEST_VALUES", 1)
    monkeypatch.setattr(fusing, "_FEWEST_STAGE_VALUES", 1)
    # Five images leave the last piece short.
    monkeypatch.setattr(fusing, "_images_per_piece", lambda layer, maps: 2)
    monkeypatch.setattr(Piecewise, "differentiable", spy)
    monkeypatch.setattr(_internals, "tf_keeps_freed_memory", lambda: False)
    return calls


@pytest.fixture
def kept_memory(compiled_calls, monkeypatch):
    monkeypatch.setattr(_internals, "tf_keeps_freed_memory", lambda: True)


@pytest.fixture(params=["pieces", "whole"])
def either_way(request):
    request.getfixturevalue("kept_memory" if request.param == "whole" else "compiled_calls")


def network(*steps, kind=keras.Sequential):
    keras.utils.set_random_seed(0)
    head = [keras.layers.Flatten(), keras.layers.Dense(1)]
    return kind([keras.Input(X.shape[1:]), *steps, *head])


def assert_trains_alike(create, **options):
    plain, eager = create(), create()
    eager.set_weights(plain.get_weights())
    start, losses = plain.get_weights(), []
    for model in (plain, eager):
        own = {"run_eagerly": True} if model is eager else options
        model.compile(keras.optimizers.SGD(0.1), "mse", **own)
        losses.append(model.train_on_batch(X, Y))
    assert_allclose(*losses, 1e-4)
    for ours, theirs in zip(plain.get_weights(), eager.get_weights(), strict=True):
        assert_allclose(ours, theirs, atol=1e-4)
    assert (plain.get_weights()[0] != start[0]).any()


def test_layers_and_stages_train_alike(compiled_calls, either_way):
    def create():
        stage = models.Stage(layers.LISTAEncoder(3, 3), layers.MaxPool(2), lambda_l1=0.5)
        return network(layers.TanhEncoder(3, 3), layers.LocalContrastNorm(3), stage)

    assert_trains_alike(create)
    assert sorted(compiled_calls) == [0, 0, 0, 1, 1, 1]


def pooling_stage():
    norm = layers.LocalContrastNorm(3)
    return models.Stage(
        layers.LISTAEncoder(12, 3), layers.AvgPool(5), normalization=norm, lambda_l1=0.5
    )


def test_in_a_compiled_step_only_large_inner_maps_run_in_pieces(compiled_calls):
    assert_trains_alike(
        lambda: network(pooling_stage(), layers.TanhEncoder(2, 1)), jit_compile=True
    )
    assert compiled_calls == [1, 0]


def test_a_whole_stage_in_the_frequency_domain_trains_alike(
    compiled_calls, kept_memory, monkeypatch
):
    monkeypatch.setattr(paths, "conv_path", lambda *arguments: "fourier")
    assert_trains_alike(lambda: network(pooling_stage()))
    assert compiled_calls == [1, 0]


def test_a_compiled_step_needs_no_pieces_where_memory_is_kept(compiled_calls, kept_memory):
    model = network(pooling_stage())
    model.compile("sgd", "mse", jit_compile=True)
    model.train_on_batch(X, Y)
    assert compiled_calls == []
    model.predict_on_batch(X)
    assert compiled_calls == [1]


def test_maps_too_large_to_keep_go_in_pieces(kept_memory):
    assert fusing._keeps_maps((16, 135, 135, 64))
    assert not fusing._keeps_maps((16, 500, 500, 64))
    assert not fusing._keeps_maps((None, 135, 135, 64))


@pytest.mark.parametrize(("factor", "alike"), [(1 + 1e-6, True), (2.0, False)])
def test_a_gradient_takes_the_kept_maps_but_not_their_last_bits(
    kept_memory, monkeypatch, factor, alike
):
    """Two compiled programs may round differently, which must not lose a window's maximum."""
    import tensorflow as tf

    reusing = reuse.reusing

    def disturbed(function, kept):
        return reusing(function, [x * factor for x in kept])

    monkeypatch.setattr(reuse, "reusing", disturbed)
    monkeypatch.setattr(_internals, "tf_traces_step", lambda: not tf.executing_eagerly())
    norm = layers.LocalContrastNorm(3)
    model = network(models.Stage(layers.TanhEncoder(3, 3), layers.MaxPool(3), normalization=norm))

    def slope():
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(model(X) ** 2)
        return tape.gradient(loss, model.weights[0].value)

    assert np.allclose(tf.function(slope)(), slope(), atol=1e-4) == alike


def test_a_second_trace_takes_the_kept_value_and_the_true_slope():
    import tensorflow as tf

    def sixth_power(x):
        return [reuse.reusable(x**3) ** 2]

    x = tf.constant(2.0)
    (result,), (kept,) = reuse.keeping(sixth_power)(x)
    assert (result, kept) == (64, 8)
    with tf.GradientTape() as tape:
        tape.watch(x)
        (result,) = reuse.reusing(sixth_power, [tf.constant(10.0)])(x)
    assert (result, tape.gradient(result, x)) == (100, 2 * 10 * 12)
    assert sixth_power(x) == [64]


@pytest.mark.parametrize(("jit_compile", "piece"), [(False, 1), (False, 2), (True, 2)])
def test_batches_whose_size_is_unknown_while_tracing(
    compiled_calls, monkeypatch, jit_compile, piece
):
    import tensorflow as tf

    monkeypatch.setattr(fusing, "_images_per_piece", lambda layer, maps: piece)
    model = network(models.Stage(layers.LinearEncoder(12, 3), layers.AvgPool(5)))
    model.compile(jit_compile=jit_compile)
    model.make_predict_function()
    step = model.predict_function.get_concrete_function([tf.TensorSpec((None, *X.shape[1:]))])
    for count in (5, 0):
        assert_allclose(step([tf.constant(X[:count])]), model(X)[:count], atol=1e-5)
    assert compiled_calls == [1]


class Penalised(keras.Sequential):
    """Learns from the gradient for its input, and so needs second derivatives."""

    def train_step(self, data):
        import tensorflow as tf

        x = tf.convert_to_tensor(data[0])
        with tf.GradientTape() as outer:
            with tf.GradientTape() as inner:
                inner.watch(x)
                outputs = self(x)
            loss = tf.reduce_mean(inner.gradient(outputs, x) ** 2)
        weights = [weight.value for weight in self.trainable_weights]
        slopes = outer.gradient(loss, weights, unconnected_gradients="zero")
        self.optimizer.apply(slopes, self.trainable_weights)
        return {"loss": loss}


def test_a_gradient_penalty_trains_alike(compiled_calls, either_way):
    assert_trains_alike(lambda: network(layers.TanhEncoder(3, 3), kind=Penalised))
    assert compiled_calls


def test_a_gradient_penalty_trains_alike_where_paths_differ_without_xla(
    compiled_calls, kept_memory
):
    def create():
        norm = layers.LocalContrastNorm(3)
        encoder, pool = layers.LISTAEncoder(3, 3), layers.MaxPool(2)
        stage = models.Stage(encoder, pool, normalization=norm, pool_first=True)
        return network(stage, kind=Penalised)

    assert_trains_alike(create)
    assert compiled_calls


def test_a_gradient_penalty_trains_alike_in_a_compiled_step(compiled_calls):
    def create():
        return network(models.Stage(layers.TanhEncoder(12, 3), layers.AvgPool(5)), kind=Penalised)

    assert_trains_alike(create, jit_compile=True)
    assert compiled_calls


def test_a_stage_with_a_random_part_is_not_run_twice(compiled_calls):
    stage = models.Stage(keras.layers.Conv2D(2, 3), None, normalization=keras.layers.Dropout(0.5))
    model = network(stage)
    model.compile("sgd", "mse")
    assert np.isfinite(model.train_on_batch(X, Y))
    assert not compiled_calls


class Subclass(layers.TanhEncoder):
    pass


def test_subclasses_and_forced_paths_are_left_alone(compiled_calls):
    network(Subclass(2, 3), layers.AvgPool(2, implementation="direct")).predict_on_batch(X)
    assert not compiled_calls


@pytest.mark.parametrize(
    ("encoder", "strides", "compiles"),
    [
        (layers.LISTAEncoder, 1, True),
        (layers.LISTAEncoder, 2, False),
        (layers.TanhEncoder, 1, False),
    ],
)
def test_a_small_stage_compiles_itself_only_where_that_pays(
    compiled_calls, monkeypatch, encoder, strides, compiles
):
    monkeypatch.setattr(fusing, "_FEWEST_VALUES", 10**6)
    network(models.Stage(encoder(2, 3, strides=strides), layers.AvgPool(2))).predict_on_batch(X)
    assert bool(compiled_calls) == compiles


def test_a_gathered_output_trains_alike(compiled_calls):
    def reorder(x):
        return keras.ops.take(x, [1, 0, 3, 2, 4], axis=0)

    assert_trains_alike(lambda: network(layers.TanhEncoder(3, 3), keras.layers.Lambda(reorder)))


def test_a_stage_learns_through_a_layer_whose_gradient_has_no_static_shape():
    stage = models.Stage(layers.LISTAEncoder(16, 5), layers.MaxPool(2))
    model = models.Recognizer([stage, keras.layers.RandomTranslation(0.1, 0.1)], 2)
    model.build((None, 28, 28, 1))
    before = stage.get_weights()[0]
    model.compile("sgd")
    model.fit(normal(10, 28, 28, 1), np.arange(10) % 2, batch_size=4, verbose=0)
    assert 0 < np.abs(stage.get_weights()[0] - before).max() < 1


def test_a_written_gradient_gets_the_shape_of_its_result():
    import tensorflow as tf

    @tf.function
    def slope(x, upstream):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = pooling.max_pool(x, (2, 2), (2, 2), "slices")
        return tape.gradient(y, x, upstream)

    traced = slope.get_concrete_function(tf.TensorSpec(X.shape), tf.TensorSpec(None))
    assert traced(tf.constant(X), tf.ones((5, 6, 6, 2))).numpy().sum() == 5 * 6 * 6 * 2


def test_nothing_is_compiled_under_determinism(compiled_calls):
    from tensorflow.python.framework import config

    config.enable_op_determinism()
    try:
        model = models.Recognizer([layers.TanhEncoder(2, 3), keras.layers.MaxPool2D()], 2)
        assert not model.jit_compile
        model.compile("sgd")
        assert np.isfinite(model.train_on_batch(X, np.arange(5) % 2)).all()
    finally:
        config.disable_op_determinism()
    assert not compiled_calls


def test_an_export_holds_no_compiled_function(compiled_calls, tmp_path):
    model = network(layers.AvgPool(2))
    model.predict_on_batch(X)
    assert compiled_calls == [1]
    model.export(tmp_path / "model", verbose=False)
    assert compiled_calls == [1]
