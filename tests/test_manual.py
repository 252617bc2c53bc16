import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])


def anchors(page):
    headings = re.findall(r"^#+ (.+)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8"))
    broken = [
        f"{path}#{anchor}"
        for path, anchor in links
        if not (target := page.parent / (path or page.name)).exists()
        or (anchor and anchor not in anchors(target))
    ]
    assert broken == []


@pytest.mark.parametrize("name", ["architecture.md", "guest.md"])
def test_every_source_path_that_the_design_pages_name_exists(name):
    text = (ROOT / "docs" / name).read_text(encoding="utf-8")
    paths = re.findall(r"`([a-z_][a-z0-9_/]*(?:/|\.py))`", text)
    assert paths
    assert [path for path in paths if not (ROOT / "src" / "hostler" / path).exists()] == []
