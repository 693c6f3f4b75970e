import re

import pytest

from tests.docs.pages import PAGES, ROOT, anchor_of, headings_in, prose_of


def anchors_of(path):
    return [anchor_of(heading) for heading in headings_in(path.read_text())]


def resolves(page, link):
    path, _, anchor = link.partition("#")
    target = (ROOT / page).parent / path if path else ROOT / page
    return target.exists() and (not anchor or anchor in anchors_of(target))


@pytest.mark.parametrize("page", PAGES)
def test_relative_links_resolve(page):
    links = re.findall(r"\]\((?!https?:)([^)]*)\)", prose_of(page))
    assert [link for link in links if not resolves(page, link)] == []
