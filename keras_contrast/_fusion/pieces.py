"""Compiles a TensorFlow function and its derivatives, for a few images at a time or for all.

The maps of a few images stay in the cache, and their memory is used again; a derivative computes
them anew. Those of a whole batch are kept for it, but may come fresh from the operating system in
every step, which can take longer than the arithmetic.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from keras_contrast import _backend
from keras_contrast._fusion import reuse
from keras_contrast._types import Tensor


class Piecewise(NamedTuple):
    """A pure function, in which no image depends on another.

    Attributes:
        function: From tensors, of which the first is a batch, to a list of tensors.
        batched_arguments: For each, whether it has a row for each image, or is shared by all.
        batched_results: For each, whether it has a row for each image, or is a sum over them.
        most_images: The size of the largest piece, or `None` for the whole batch at once.
    """

    function: Callable[..., Sequence[Tensor]]
    batched_arguments: Sequence[bool]
    batched_results: Sequence[bool]
    most_images: int | None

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

    def _results(self, tensors: Sequence[Tensor]) -> tuple[Sequence[Tensor], "Piecewise"]:
        """The results, and the function that their gradient should trace."""
        import tensorflow as tf

        if self.most_images:
            return self._looped(tensors, self.most_images), self
        compiled = tf.function(reuse.keeping(self.function), jit_compile=True, autograph=False)
        # For a watched argument, TensorFlow would store the maps of a gradient of its own.
        results, kept = compiled(*map(tf.stop_gradient, tensors))
        return results, self._replace(function=reuse.reusing(self.function, kept))

    def _looped(self, tensors: Sequence[Tensor], most_images: int) -> Sequence[Tensor]:
        """The results, from one compiled call for each piece."""
        import tensorflow as tf

        # Python's integers keep a known size known.
        images = tf.shape(tensors[0])[0] if tensors[0].shape[0] is None else tensors[0].shape[0]
        count = abs(images - 1) // most_images + 1  # At least one, for an empty batch too.
        size = -(-images // count) if most_images > 1 else 1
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

    def differentiable(
        self, arguments: Sequence[Tensor], orders: int, with_kept: "Piecewise | None" = None
    ) -> Sequence[Tensor]:
        """The compiled function's results, whose first `orders` derivatives are compiled too.

        `with_kept` gives the same results from maps that were kept. Those fit only the paths that
        layers take under the compiler, so derivatives that are not compiled go through `self`.
        """
        import tensorflow as tf

        wanted = list(map(_backend.carries_gradient, arguments))
        wanted = wanted if any(wanted) else [True] * len(arguments)
        others = [not wants for wants in wanted]

        def run(*tensors: Tensor) -> tuple[Sequence[Tensor], Callable[..., Sequence[Tensor]]]:
            results, retraced = (with_kept or self)._results(tensors)

            def gradient(*upstream: Tensor) -> Sequence[Tensor]:
                shapes = [result.shape for result in results]
                given = [*tensors, *map(_backend.with_shape, upstream, shapes)]
                backward = self.pullback(wanted)
                if orders:
                    slopes = backward.differentiable(given, orders - 1, retraced.pullback(wanted))
                else:
                    slopes = backward.function(*given)
                # No tape watches these, so they are pruned unless `tf.gradients` asks for them.
                for_others = tf.function(self.pullback(others).function, autograph=False)
                watched, unwatched = iter(slopes), iter(for_others(*given) if any(others) else [])
                return [next(watched if wants else unwatched) for wants in wanted]

            return results, gradient

        return list(tf.custom_gradient(run)(*arguments))
