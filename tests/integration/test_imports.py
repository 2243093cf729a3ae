import pytest
from support import BACKEND, run_python

pytestmark = pytest.mark.on("jax")
NEW_LIBRARIES = """
import sys
import keras
before = {name.split(".")[0] for name in sys.modules}
import keras_contrast
after = {name.split(".")[0] for name in sys.modules}
print(sorted(after - before - sys.stdlib_module_names))
"""
WITHOUT_TENSORFLOW_OR_PRIVATE_KERAS = """
import builtins, sys
sys.modules["tensorflow"] = None
import keras
def renamed(name, scope=None, *rest, original=builtins.__import__, **options):
    if name.startswith("keras.src") and "keras_contrast" in (scope or {}).get("__name__", ""):
        raise ModuleNotFoundError(name)
    return original(name, scope, *rest, **options)
builtins.__import__ = renamed
import keras_contrast as kc
x, y, _ = kc.data.sample_textures(8, per_class=4)
recognizer = kc.models.Recognizer([kc.models.Stage(kc.layers.LISTAEncoder(2, 3), None)], 3)
quick = kc.training.Pretraining(patches=16, epochs=1)
kc.training.fit_protocol(recognizer, x, y, "D+", epochs=1, pretraining=quick, verbose=0)
contrastive = kc.models.ContrastiveNoise(3)
contrastive.compile("adam")
contrastive.fit(x, verbose=0)
for model in (recognizer, contrastive):
    model.save("model.keras")
    assert abs(keras.saving.load_model("model.keras")(x) - model(x)).max() < 1e-5
assert kc.solvers.sparse_code([[1]], [[10]], 2).converged
"""


def test_importing_loads_no_library_that_keras_does_not():
    assert run_python("-c", NEW_LIBRARIES).stdout.strip() == "['keras_contrast']"


@pytest.mark.skipif(BACKEND != "jax", reason="needs the JAX backend")
def test_trains_and_loads_on_jax_without_tensorflow_and_after_a_rename_in_keras(tmp_path):
    run_python("-c", WITHOUT_TENSORFLOW_OR_PRIVATE_KERAS, cwd=tmp_path)
