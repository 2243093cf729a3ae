"""Runs a TensorFlow function on a few images at a time, and again for each derivative.

The maps of a few images stay in the cache, and their memory is used again. Those of a whole batch
come fresh from the operating system in every step, which can take longer than the arithmetic.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from keras_contrast import _backend
from keras_contrast._types import Tensor


class Piecewise(NamedTuple):
    """A pure function, in which no image depends on another.

    Attributes:
        function: From tensors, of which the first is a batch, to a list of tensors.
        batched_arguments: For each, whether it has a row for each image, or is shared by all.
        batched_results: For each, whether it has a row for each image, or is a sum over them.
        most_images: The size of the largest piece.
    """

    function: Callable[..., Sequence[Tensor]]
    batched_arguments: Sequence[bool]
    batched_results: Sequence[bool]
    most_images: int

    def pullback(self, wanted: Sequence[bool]) -> "Piecewise":
        """From the arguments and the results' gradients, to the `wanted` arguments' gradients."""
        import tensorflow as tf

        def pullback(*tensors: Tensor) -> Sequence[Tensor]:
            arguments, upstream = tensors[: len(wanted)], list(tensors[len(wanted) :])
            sources = list(itertools.compress(arguments, wanted))
            with tf.GradientTape() as tape:
                tape.watch(sources)
                results = self.function(*arguments)
            return list(tape.gradient(results, sources, upstream, unconnected_gradients="zero"))

        given = [*self.batched_arguments, *self.batched_results]
        slopes = list(itertools.compress(self.batched_arguments, wanted))
        return Piecewise(pullback, given, slopes, self.most_images)

    def looped(self, tensors: Sequence[Tensor]) -> Sequence[Tensor]:
        """The results, from one compiled call for each piece."""
        import tensorflow as tf

        # Python's integers keep a known size known.
        images = tf.shape(tensors[0])[0] if tensors[0].shape[0] is None else tensors[0].shape[0]
        count = abs(images - 1) // self.most_images + 1  # At least one, for an empty batch too.
        size = -(-images // count) if self.most_images > 1 else 1
        compiled = tf.function(self.function, jit_compile=True, autograph=False)

        def cut(x: Tensor) -> Tensor:
            # Blank images fill the last piece. Their gradients are zero, so they add to no sum.
            filled = tf.pad(x, [(0, count * size - images)] + [(0, 0)] * (len(x.shape) - 1))
            return tf.reshape(filled, (count, size, *x.shape[1:]))

        def on_piece(parts: Sequence[Tensor]) -> Sequence[Tensor]:
            own, pairs = iter(parts), zip(tensors, self.batched_arguments, strict=True)
            return list(compiled(*(next(own) if batched else x for x, batched in pairs)))

        pieces = list(map(cut, itertools.compress(tensors, self.batched_arguments)))
        dtypes = [tf.float32] * len(self.batched_results)
        results = tf.map_fn(on_piece, pieces, fn_output_signature=dtypes)
        return [
            tf.reshape(y, (count * size, *y.shape[2:]))[:images] if batched else tf.reduce_sum(y, 0)
            for y, batched in zip(results, self.batched_results, strict=True)
        ]

    def differentiable(self, arguments: Sequence[Tensor], orders: int) -> Sequence[Tensor]:
        """`looped`, whose first `orders` derivatives are looped too, and store no maps."""
        import tensorflow as tf

        wanted = list(map(_backend.carries_gradient, arguments))
        wanted = wanted if any(wanted) else [True] * len(arguments)
        others = [not wants for wants in wanted]

        def run(*tensors: Tensor) -> tuple[Sequence[Tensor], Callable[..., Sequence[Tensor]]]:
            def gradient(*upstream: Tensor) -> Sequence[Tensor]:
                given = [*tensors, *map(tf.convert_to_tensor, upstream)]
                back = self.pullback(wanted)
                slopes = back.differentiable(given, orders - 1) if orders else back.function(*given)
                # No tape watches these, so they are pruned unless `tf.gradients` asks for them.
                spare = self.pullback(others).function(*given) if any(others) else []
                own, rest = iter(slopes), iter(spare)
                return [next(own if wants else rest) for wants in wanted]

            return self.looped(tensors), gradient

        return list(tf.custom_gradient(run)(*arguments))
