"""What this package imports from keras-tuner's private modules.

`_tuners.py` has the overrides of private methods. `tests/tuning/test_internals.py` covers both.
"""

from keras_tuner.src.engine.metrics_tracking import MetricsTracker
from keras_tuner.src.engine.objective import create_objective
from keras_tuner.src.engine.tuner_utils import (
    SaveBestEpoch,
    convert_to_metrics_dict,
    validate_trial_results,
)

__all__ = [
    "MetricsTracker",
    "SaveBestEpoch",
    "convert_to_metrics_dict",
    "create_objective",
    "validate_trial_results",
]
