"""The manual as pages, for the links in alerts."""

import html
import re
from itertools import pairwise
from pathlib import Path

from markdown_it import MarkdownIt
from markdown_it.token import Token

from spanward_collector.console.refusal import RefusalError

_CONSOLE = Path(__file__).parents[1]
_TOPIC = re.compile(r"(?:\.\./[a-z]+/)?([a-z0-9-]+)\.md(#.*)?")


def manual_page(topic: str, static: str) -> bytes:
    pages = {page.stem: page for page in (_CONSOLE / "docs").glob("*/*.md")}  # no two folders share a name
    if (page := pages.get(topic.removesuffix(".md"))) is None:
        raise RefusalError(404, "the manual has no such page")
    markdown = MarkdownIt("commonmark", {"html": False}).enable("table")
    tokens, title = markdown.parse(page.read_text("utf-8")), ""
    for token, following in pairwise(tokens):
        token.attrs.pop("style", None)  # a column's alignment, which the content security policy would refuse
        if token.type == "heading_open":
            title = title or following.content
            token.attrSet("id", re.sub(r"[^\w -]", "", following.content.lower()).replace(" ", "-"))
        if token.children:
            token.children = [_relinked(child) for child in token.children if child.type != "image"]
    body = markdown.renderer.render(tokens, markdown.options, {})
    frame = (_CONSOLE / "static" / "manual.html").read_text("utf-8")
    return frame.format(title=html.escape(title), static=static, body=body).encode()


def _relinked(token: Token) -> Token:
    """Files of the repository are not here, so links to them become plain text."""
    if token.type == "link_open":
        target = str(token.attrs["href"])
        if found := _TOPIC.fullmatch(target):
            token.attrs["href"] = found[1] + (found[2] or "")
        elif not target.startswith(("#", "https://")):
            del token.attrs["href"]
    return token
