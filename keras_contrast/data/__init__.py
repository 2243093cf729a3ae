"""Images, labels and patches as NumPy arrays.

Images are float32 in [0, 1], shaped `(h, w, c)`: grey has one channel, and colour three.
"""

from keras_contrast.data._decoding.images import read_image
from keras_contrast.data._distinct import split_distinct
from keras_contrast.data._grid import grid_patches, reassemble_patches
from keras_contrast.data._labels import LabelledImages, mean_per_class_accuracy, split_per_class
from keras_contrast.data._loading import LazyImages, load_images, load_labelled
from keras_contrast.data._patches import extract_patches
from keras_contrast.data._pixels import fit_longest_side, letterbox
from keras_contrast.data._samples import sample_photographs, sample_textures
from keras_contrast.data._sources.listing import MissingSplitError
from keras_contrast.data._sources.opening import list_images
from keras_contrast.data._streaming import stream_patches

__all__ = [
    "LabelledImages",
    "LazyImages",
    "MissingSplitError",
    "extract_patches",
    "fit_longest_side",
    "grid_patches",
    "letterbox",
    "list_images",
    "load_images",
    "load_labelled",
    "mean_per_class_accuracy",
    "read_image",
    "reassemble_patches",
    "sample_photographs",
    "sample_textures",
    "split_distinct",
    "split_per_class",
    "stream_patches",
]
