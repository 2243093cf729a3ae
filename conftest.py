"""Shared by the tests and by the examples in docstrings."""

import os

import hypothesis
import keras
import numpy as np
import pytest

import keras_contrast

# The tests compile hundreds of tiny programs, which optimising only slows down. XLA reads this
# when it first compiles.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
hypothesis.settings.register_profile("quick", derandomize=True, deadline=None, max_examples=12)
hypothesis.settings.load_profile("quick")


@pytest.fixture(autouse=True)
def _seeded_with_imports(doctest_namespace):
    keras.utils.set_random_seed(0)
    doctest_namespace.update(np=np, keras=keras, ops=keras.ops, kc=keras_contrast)
