"""Gradients on any backend, and their comparison with a reference."""

import os
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
from keras import ops

BACKEND = keras.backend.backend()
ROOT = Path(__file__).parents[1]
tensorflow_only = pytest.mark.skipif(BACKEND != "tensorflow", reason="needs TensorFlow's backend")
example_marks = [tensorflow_only, pytest.mark.slow]
XLA_MODES = {"tensorflow": [False, True], "jax": [True], "torch": [False]}[BACKEND]
array = ops.convert_to_numpy


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype("float32")


def run_python(*arguments, cwd=None, check=True, **environment):
    command, environment = [sys.executable, *map(str, arguments)], os.environ | environment
    result = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert result.returncode == 0 or not check, result.stderr[-3000:]
    return result


def build(layer, shape):
    """Outside `jax.jit`, JAX would compile each operation of a real call by itself."""
    layer(keras.KerasTensor(shape) if BACKEND == "jax" else np.zeros(shape, "float32"))


def call(layer, x):
    """`layer(x)`, which JAX compiles in one piece."""
    if BACKEND != "jax":
        return layer(x)
    import jax

    build(layer, x.shape)
    return jax.jit(lambda x: layer(x))(x)


def gradients(layer, x, upstream=1.0, xla=False):
    """The output, and the gradients of Σ upstream · output for the input and each weight."""
    build(layer, x.shape)
    fixed = [ops.convert_to_tensor(v) for v in layer.non_trainable_variables]
    inputs = [
        ops.convert_to_tensor(np.array(v)) for v in (x, *map(array, layer.trainable_variables))
    ]

    def total(x, *weights):
        y = ops.cast(layer.stateless_call(list(weights), fixed, x)[0], "float32")
        return ops.sum(y * ops.convert_to_tensor(upstream, "float32")), y

    if BACKEND == "jax":
        import jax

        slopes, y = jax.jit(jax.grad(total, range(len(inputs)), has_aux=True))(*inputs)
    elif BACKEND == "torch":
        import torch

        x = inputs[0].requires_grad_()
        y = ops.cast(layer(x), "float32")
        sources = [x, *(v.value for v in layer.trainable_variables)]
        slopes = torch.autograd.grad(
            (y * ops.convert_to_tensor(upstream, "float32")).sum(), sources
        )
    else:
        import tensorflow as tf

        def step(*inputs):
            with tf.GradientTape() as tape:
                tape.watch(inputs)
                value, y = total(*inputs)
            return tape.gradient(value, inputs), y

        slopes, y = (tf.function(step, jit_compile=True, autograph=False) if xla else step)(*inputs)
    return array(y), [array(ops.convert_to_tensor(slope, sparse=False)) for slope in slopes]


def assert_matches(layer, x, formula, xla=False):
    """`formula(x, *stored trainable weights)` in float64 gives the values and the gradients."""
    build(layer, x.shape)
    point = [np.asarray(array(v), "float64") for v in (x, *layer.trainable_variables)]
    expected = formula(*point)
    upstream = normal(*expected.shape, seed=1)
    y, slopes = gradients(layer, x, upstream, xla)
    np.testing.assert_allclose(y, expected, rtol=1e-4, atol=3e-5)
    for index, slope in enumerate(slopes):
        direction = normal(*slope.shape, seed=2 + index).astype("float64")
        ends = [
            np.sum(
                upstream
                * formula(*point[:index], point[index] + step * direction, *point[index + 1 :])
            )
            for step in (1e-7, -1e-7)
        ]
        error = np.sum(slope * direction) - (ends[0] - ends[1]) / 2e-7
        assert abs(error) < 1e-3 * np.linalg.norm(slope) + 1e-4, f"gradient {index}"


def perturb(layer, shape, scale=0.1):
    """Build `layer` and move its weights off their special initial values."""
    build(layer, shape)
    for seed, weight in enumerate(layer.trainable_weights):
        weight.assign(array(weight) + scale * normal(*weight.shape, seed=seed + 10))
    return layer
