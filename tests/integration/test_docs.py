import re

import pytest
from support import ROOT, tensorflow_only

PAGES = [
    path
    for path in [ROOT / "README.md", *ROOT.glob("docs/**/*.md")]
    if "```python" in path.read_text("utf-8")
]


@tensorflow_only
@pytest.mark.slow
@pytest.mark.parametrize("page", sorted(PAGES), ids=lambda path: path.stem)
def test_the_code_on_a_page_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.S | re.M)
    assert blocks
    exec(compile("\n".join(blocks), str(page), "exec"), {"__name__": "page"})
