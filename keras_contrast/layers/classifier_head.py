from collections.abc import Sequence
from typing import Any

import keras

from keras_contrast import _checks
from keras_contrast._saving import serializable
from keras_contrast._types import Config


@serializable
class ClassifierHead(keras.layers.Dense):
    """A `Dense` layer with a softmax, which keeps its classes' names in the saved model.

    Args:
        class_names: The name of each output, in order.
        **kwargs: Other arguments of `Dense`.

    Examples:
        >>> head = ClassifierHead(["cat", "dog"], kernel_initializer="identity")
        >>> head.class_names[int(ops.argmax(head(np.array([[0.0, 1.0]]))))]
        'dog'
    """

    def __init__(self, class_names: Sequence[str], **kwargs: Any) -> None:
        names = [] if isinstance(class_names, str) else [str(name) for name in class_names]
        if len(set(names)) < max(2, len(names)):
            raise _checks.invalid("class_names", class_names, "two or more different names")
        super().__init__(len(names), **{"activation": "softmax", **kwargs})
        self.class_names = tuple(names)

    def get_config(self) -> Config:
        config = super().get_config()
        del config["units"]
        return {**config, "class_names": list(self.class_names)}
