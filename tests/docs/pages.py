"""The manual's pages, and the fenced blocks on them."""

import re
from dataclasses import dataclass
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [
    "README.md",
    "guard/README.md",
    *sorted(str(path.relative_to(ROOT)) for path in (ROOT / "docs").rglob("*.md")),
]
DEFAULT_GATEWAY = "http://127.0.0.1:4318"
MARKS = {"steps": "scenario", "processors": "collector", "exporters": "collector", "scrape_configs": "prometheus"}
FENCED = re.compile(r"^( *)```(\w*)\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)


@dataclass(frozen=True)
class Block:
    page: str
    line: int
    heading: str
    language: str
    source: str


def prose_of(page):
    return FENCED.sub("", (ROOT / page).read_text())


def headings_in(text):
    return re.findall(r"^#+ (.*)", FENCED.sub("", text), re.MULTILINE)


def anchor_of(heading):
    return re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")


def blocks_of(page, *languages):
    """`page#anchor` names one second-level section of a page."""
    page, _, section = page.partition("#")
    text, blocks = (ROOT / page).read_text(), []
    for found in FENCED.finditer(text):
        before, (indent, language, source) = text[: found.start()], found.groups()
        sections = re.findall(r"^## (.*)", FENCED.sub("", before), re.MULTILINE)
        if section and section not in map(anchor_of, sections[-1:]):
            continue
        if language in languages or not languages:
            source = re.sub(f"(?m)^{indent}", "", source)
            blocks.append(Block(page, before.count("\n") + 1, headings_in(before)[-1], language, source))
    return blocks


def all_blocks(*languages):
    return [block for page in PAGES for block in blocks_of(page, *languages)]


def yaml_blocks(kind):
    """A block is a policy unless it has a top-level key that marks another kind of file."""

    def kind_of(block):
        keys = re.findall(r"^(\w+):", block.source, re.MULTILINE)
        return next((MARKS[key] for key in keys if key in MARKS), "policy")

    return [block for block in all_blocks("yaml") if kind_of(block) == kind]


def each(blocks):
    return pytest.mark.parametrize("block", blocks, ids=lambda block: f"{block.page}:{block.line}")
