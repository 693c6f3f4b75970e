"""The manual as pages, for the links in alerts."""

import html
import re
from itertools import pairwise
from pathlib import Path

from markdown_it import MarkdownIt
from markdown_it.token import Token

from spanward_collector.console.refusal import RefusalError

_CONSOLE = Path(__file__).parents[1]
DOCS = _CONSOLE / "docs"
_TOPIC = re.compile(r"(?:\.\./[a-z]+/)?([a-z0-9-]+)\.md(#.*)?")
_COMMENT = re.compile(r"^<!--.*?-->$", re.MULTILINE | re.DOTALL)
_SECTIONS = {"guide": "Guide", "guard": "The guard", "operate": "Operating", "reference": "Reference"}


def manual_page(topic: str, static: str) -> bytes:
    """With no topic, the list of all pages."""
    pages = {page.stem: page for page in DOCS.glob("*/*.md")}  # no two folders share a name
    if not (page := pages.get(topic.removesuffix(".md"))) and topic:
        raise RefusalError(404, "the manual has no such page")
    markdown = MarkdownIt("commonmark", {"html": False}).enable("table")
    tokens, title = markdown.parse(_text(page) if page else _contents()), ""
    for token, following in pairwise(tokens):
        token.attrs.pop("style", None)  # a column's alignment, which the content security policy would refuse
        if token.type == "heading_open":
            title = title or following.content
            token.attrSet("id", re.sub(r"[^\w -]", "", following.content.lower()).replace(" ", "-"))
        if token.children:
            token.children = list(map(_relinked, token.children))
    body = markdown.renderer.render(tokens, markdown.options, {})
    frame = (_CONSOLE / "static" / "manual.html").read_text("utf-8")
    return frame.format(title=html.escape(title), static=static, body=body).encode()


def _text(page: Path) -> str:
    return _COMMENT.sub("", page.read_text("utf-8")).strip()


def _contents() -> str:
    lines = ["# The manual"]
    for folder, heading in _SECTIONS.items():
        titles = {_text(page).partition("\n")[0].lstrip("# "): page.name for page in (DOCS / folder).glob("*.md")}
        lines += [f"## {heading}", *(f"- [{title}]({name})" for title, name in sorted(titles.items()))]
    return "\n".join(lines)


def _relinked(token: Token) -> Token:
    """Files of the repository are not here, so links to them become plain text."""
    if token.type == "image":
        token.attrs["src"] = f"images/{Path(str(token.attrs['src'])).name}"
    elif token.type == "link_open":
        target = str(token.attrs["href"])
        if found := _TOPIC.fullmatch(target):
            token.attrs["href"] = found[1] + (found[2] or "")
        elif not target.startswith(("#", "https://")):
            del token.attrs["href"]
    return token
