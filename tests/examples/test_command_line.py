import pytest
from support import ROOT, example_marks

pytestmark = example_marks


@pytest.mark.parametrize("name", sorted(path.stem for path in ROOT.glob("examples/*.py")))
def test_every_script_starts_when_copied_alone(example, name, capsys):
    with pytest.raises(SystemExit) as stop:
        example(f"{name} --help")
    assert stop.value.code == 0
    assert ("--output" if name == "tour" else "--data") in capsys.readouterr().out


@pytest.mark.eager
def test_earlier_results_are_kept(example, pictures):
    command = ["dpsd --patches 256 --epochs 1 --data", pictures]
    model = example(*command) / "model.keras"
    before = model.read_bytes()
    with pytest.raises(SystemExit, match=r"holds earlier results; pass --overwrite"):
        example(*command, "--output", model.parent)
    example(*command)
    assert model.read_bytes() == before
    assert (model.parent.with_name("dpsd-2") / "model.keras").exists()


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("demo --data no/such/folder", "no/such/folder"),
        ("drop_in_classifier --size 4", r"kernel_size=\(7, 7\)"),
        ("dpsd --l1 -1", "l1=-1"),
        ("cifar10 --row 12", "has 11 rows"),
        ("cifar10 --recipe best --row 2", "--row does not apply"),
        ("cifar10 --row 3 --patches 8", "--patches does not apply"),
        ("cifar10 --row 3 --lambda-l1 1", "--lambda-l1 does not apply"),
        ("cifar10 --classifier ridge", "--classifier ridge does not apply"),
        ("caltech101 --table 3 --row 3", "has 2 rows"),
        ("caltech101 --width 8", "--width does not apply"),
        ("caltech101 --row 6 --chroma-offset 3", "--chroma-offset does not apply"),
        ("caltech101 --row 6 --epochs 2", "--epochs does not apply"),
        ("caltech101 --recipe best --epochs 2", "--epochs does not apply"),
    ],
)
def test_a_mistake_ends_with_one_line(example, command, message):
    with pytest.raises(SystemExit, match=message) as stop:
        example(command)
    assert "\n" not in str(stop.value)
