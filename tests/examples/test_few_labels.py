import json
import re

import keras
import numpy as np
import pytest
from support import example_marks

from keras_contrast import data, training

pytestmark = example_marks


def test_a_few_labels_give_a_model_for_raw_images_that_exports(example, stripes, capsys, tmp_path):
    import onnxruntime

    np.savez(
        unsorted := tmp_path / "unsorted.npz", x_train=data.sample_textures(20, per_class=2)[0]
    )
    command = "few_labels --labels 10 --resolution 24 --method kmeans --patches 1000 --data"
    folder = example(command, stripes, "--unlabelled", unsorted)
    printed = capsys.readouterr().out
    assert "from 46 images" in printed
    learned, pixels = map(float, re.findall(r"([\d.]+)% with 10 labels", printed))
    assert learned > 85 > pixels
    assert {"accuracy.png", "filters.png"} <= {path.name for path in folder.iterdir()}
    images, y, names = data.load_labelled(stripes, limit=6)
    assert json.loads((folder / "classes.json").read_text()) == names
    model = keras.saving.load_model(folder / "model.keras")
    expected = np.concatenate([model(image[None]) for image in images])
    assert (expected.argmax(1) == y).mean() > 0.8
    signature = [keras.InputSpec(shape=(None, None, None, 3), dtype="float32", name="images")]
    model.export(tmp_path / "model.onnx", "onnx", verbose=False, input_signature=signature)
    runtime = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    exported = [runtime.run(None, {"images": image[None]})[0][0] for image in images]
    np.testing.assert_allclose(exported, expected, atol=1e-3)


def test_the_value_range_reaches_both_sources(example, stripes, monkeypatch):
    def stop(_, images, **options):
        raise InterruptedError(f"brightest {np.max(images):.1f}")

    monkeypatch.setattr(training, "pretrain", stop)
    with pytest.raises(SystemExit, match=r"brightest 0\.1"):
        example("few_labels --value-range 0 2550 --data", stripes, "--unlabelled", stripes)
