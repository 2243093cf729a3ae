from pathlib import Path

import pytest
from support import BACKEND, run_python


@pytest.mark.slow
@pytest.mark.skipif(BACKEND == "torch", reason="Keras has no data parallelism on this backend")
def test_two_devices_match_one_and_draw_different_noise():
    run_python(Path(__file__).with_name("two_devices.py"), JAX_NUM_CPU_DEVICES="2")
