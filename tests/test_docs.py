"""The manual's links lead somewhere, and the library's examples run."""

import re

import pytest

from tests.formats.recipes import recipes, run_recipe
from tests.support.system import ROOT

PAGES = [ROOT / "README.md", ROOT / "schemas/README.md", *sorted((ROOT / "docs").glob("*.md"))]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_scoring_in_your_own_process(tmp_path):
    printed = run_recipe(recipes("library.md")["Scoring in your own process"], tmp_path).stdout
    assert "['none', 'deep']" in printed
    assert "Key moment" in printed


def test_talking_to_a_running_system(system):
    system.start("worker", wait=False)
    recipe = recipes("library.md")["Talking to a running system"]
    assert run_recipe(recipe, system.folder, system.settings).stdout == "deep\n"
