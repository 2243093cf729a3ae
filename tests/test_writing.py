import pytest

from keras_contrast._writing import replacing

pytestmark = pytest.mark.on("tensorflow")


def write(path, text, error=None):
    with replacing(path) as draft:
        draft.write_text(text)
        if error:
            raise error


def test_a_failure_leaves_the_earlier_file_and_nothing_else(tmp_path):
    write(tmp_path / "a.txt", "old")
    with pytest.raises(OSError, match="full"):
        write(tmp_path / "a.txt", "half", OSError("full"))
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"a.txt": "old"}


def test_links_and_permissions_survive(tmp_path):
    real, link = tmp_path / "real", tmp_path / "link.txt"
    real.touch(0o600)
    link.symlink_to(real)
    write(link, "new")
    assert (real.read_text(), real.stat().st_mode & 0o777) == ("new", 0o600)
    assert link.is_symlink()


def test_a_missing_folder_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"nowhere/a\.txt"):
        write(tmp_path / "nowhere" / "a.txt", "new")
