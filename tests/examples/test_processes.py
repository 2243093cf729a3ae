import json
import re

from support import example_marks

pytestmark = example_marks


def test_two_workers_end_with_the_same_dictionary(example, capfd):
    folder = example("multi_worker_dpsd --patches 512 --epochs 1")
    first, second = re.findall(r"dictionary: (\d+\.\d{4})", capfd.readouterr().out)
    assert first == second
    assert (folder / "dictionary.png").exists()


def test_a_chief_and_two_workers_share_a_search(example):
    folder = example("distributed_search --patches 1250 --epochs 1 --trials 3")
    errors = json.loads((folder / "errors.json").read_text())
    assert len(errors) == 3
    assert len(set(errors.values())) > 1
