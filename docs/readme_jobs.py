"""An mkdocs hook: the first page shows the README's jobs."""

from pathlib import Path


def on_page_markdown(markdown: str, **_: object) -> str:
    readme = (Path(__file__).parents[1] / "README.md").read_text("utf-8")
    jobs = readme.split("<!-- jobs -->")[1].replace("](docs/", "](")
    return markdown.replace("<!-- the README's jobs -->", jobs)
