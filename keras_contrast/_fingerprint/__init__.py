"""The one guard against resuming a run in a directory that holds another.

A run stores `describe` of its settings, and hands both descriptions to `refuse_changed` when it
finds the directory again. What cannot be described is known by its kind alone, and every
resumption warns that it went unchecked.
"""

from keras_contrast._fingerprint.comparison import UNKNOWN, refuse_changed
from keras_contrast._fingerprint.description import describe, describe_stream, digest, steering

__all__ = ["UNKNOWN", "describe", "describe_stream", "digest", "refuse_changed", "steering"]
