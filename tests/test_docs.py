"""The manual's links, and the source files that it names, exist."""

import re

import pytest

from tests.support.world import PROJECT

PAGES = sorted([*PROJECT.glob("*.md"), *PROJECT.glob("docs/**/*.md"), PROJECT / "fixtures/README.md"])


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)$", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    broken = []
    for path, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors_of(target)):
            broken.append(f"{path}#{anchor}")
    assert broken == []


def test_the_architecture_page_names_real_modules():
    page = (PROJECT / "docs/internals/architecture.md").read_text(encoding="utf-8")
    modules = [path.as_posix() for path in (PROJECT / "backup_tool").rglob("*.py")]
    named = re.findall(r"`(?!scripts/)([\w/]+\.py)`", page)
    assert named
    assert [name for name in named if not any(module.endswith(f"/{name}") for module in modules)] == []
