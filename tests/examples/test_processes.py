import re

from support import example_marks

pytestmark = example_marks


def test_two_workers_learn_one_dictionary(example, capfd):
    example("multi_worker_dpsd --epochs 3", PATCHES=1024)
    report = capfd.readouterr().out
    first, second = re.findall(r"dictionary: (\d+\.\d{4})", report)
    assert first == second
    before, _, after = map(float, re.findall(r"reconstruction (\d+\.\d\d)", report))
    assert after < 0.9 * before


def test_a_chief_and_two_workers_share_a_search(example, capfd):
    example("distributed_search --epochs 8", PATCHES=5000, TRIALS=2)
    errors = re.findall(r"u0=\S+: (\S+)% error", capfd.readouterr().out)
    assert len(errors) == 2
    assert min(map(float, errors)) < 42
