import pkgutil

import keras_contrast as kc

RELEASED = {"keras_contrast.analysis.gabors", "keras_contrast.analysis.inversion"}


def test_only_namespaces_and_the_homes_of_layers_and_models_lack_an_underscore():
    modules = {module.name for module in pkgutil.walk_packages(kc.__path__, "keras_contrast.")}
    namespaces = {f"keras_contrast.{name}" for name in kc.__all__}
    homes = {
        getattr(space, name).__module__
        for space in (kc.layers, kc.models)
        for name in space.__all__
    }
    assert {name for name in modules if "._" not in name} == namespaces | homes | RELEASED
