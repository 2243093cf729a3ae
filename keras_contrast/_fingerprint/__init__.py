"""The one guard against resuming a run in a directory that holds another.

A run stores `describe` of its settings, and hands both descriptions to `refuse_changed` when it
finds the directory again.
"""

from keras_contrast._fingerprint.comparison import refuse_changed
from keras_contrast._fingerprint.description import (
    constructor_arguments,
    describe,
    digest,
    steering,
)

__all__ = ["constructor_arguments", "describe", "digest", "refuse_changed", "steering"]
