import pytest
from support import ROOT, example_marks

EXAMPLES = {path.stem: path.read_text("utf-8") for path in ROOT.glob("examples/*.py")}
pytestmark = example_marks


def test_the_examples_are_few_and_short():
    assert 0 < len(EXAMPLES) <= 16
    assert {name for name, text in EXAMPLES.items() if len(text.splitlines()) > 90} <= {"tour"}


# The tour has no model to lose, and draws the same pictures every time.
@pytest.mark.parametrize("name", sorted(EXAMPLES.keys() - {"tour"}))
def test_a_folder_of_earlier_results_is_refused(name, example, tmp_path):
    (earlier := tmp_path / "earlier").mkdir()
    (earlier / "model.keras").write_text("mine")
    with pytest.raises(FileExistsError, match="earlier"):
        example(name, "--data", "unread.npz", "--output", earlier)
    assert [path.read_text() for path in earlier.iterdir()] == ["mine"]
