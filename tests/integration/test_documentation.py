"""The manual's Python examples run, and its links resolve."""

import re
from pathlib import Path

import pytest
from support import FORMAT_V1, REPOSITORY
from support.images import PHOTO

PAGES = [REPOSITORY / "README.md", REPOSITORY / "CHANGELOG.md", *sorted((REPOSITORY / "docs").glob("*.md"))]


def find_python_blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def find_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.fixture(scope="module")
def _example_files(workspace):
    """The files and directories that the examples name."""
    (FORMAT_V1 / "networks" / "calibrated_timm").copy("guard")
    (FORMAT_V1 / "networks" / "classifier").copy("classifier")
    for name in ("upload.jpg", "photo.jpg", "in.jpg"):
        PHOTO.save(name)


@pytest.mark.usefixtures("_example_files")
@pytest.mark.parametrize("page", [*filter(find_python_blocks, PAGES)], ids=lambda page: page.name)
def test_python_examples_run(page):
    namespace = {}
    for block in find_python_blocks(page):
        exec(compile(block, page, "exec"), namespace)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        target = Path(page.parent, path) if path else page
        assert target.exists(), path
        assert not anchor or anchor in find_anchors(target), f"{path}#{anchor}"
