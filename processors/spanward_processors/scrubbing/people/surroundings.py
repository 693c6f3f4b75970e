"""What is round one member of an object: the object's own key or type, and the keys of its other members.

Each function takes where the member starts and ends, and looks only so far, since the text may be cut short.
"""

import re

import regex

Around = tuple[str, list[str]]

_REACH = 400
_PARENT = regex.compile(
    r"""(?r)(?P<key>\w{1,40}+)(?:["']?\s*+[:=]\s*+(?:\[\s*+(?:\{[^{}]{0,400}+\}\s*+,\s*+){0,50}+)?)?"""
)
_KEYS = re.compile(r"""([\w-]{1,40}+)["']?\s*+[:=]""")
_INNER = re.compile(r"\{[^{}]*+\}")
_OPEN_TAG = re.compile(r"<(?:\w+:)?([\w.-]+) [^<>]*\Z")
_TAG = re.compile(r"<(?P<closes>/?)(?:\w+:)?(?P<name>[\w.-]+)[^<>]*?(?P<is_empty>/?)>")
_LINE = re.compile(r"(?P<indent>[ \t]*+(?P<item>- (?!\*))?)(?:[-*] )?\**(?P<key>\w[\w -]{0,40}?)\**:")


def in_brackets(text: str, start: int, end: int) -> Around:
    """In JSON, a repr or a call, or among the attributes of a tag."""
    offset = max(start - _REACH, 0)
    before, after = text[offset:start], text[end : end + _REACH]
    if "<" in before and (tag := _OPEN_TAG.search(before)):
        return tag[1], _KEYS.findall(f"{tag[0]} {after.partition('>')[0]}")
    for _ in range(3):  # from the innermost objects outwards
        before, after = (_INNER.sub(lambda inner: " " * len(inner[0]), part) for part in (before, after))
    opening = max(before.rfind("{"), before.rfind("("))
    parent = _PARENT.match(text, 0, offset + opening) if opening >= 0 else None
    return parent["key"] if parent else "", _KEYS.findall(f"{before[opening + 1 :]} {re.split(r'[})]', after)[0]}")


def in_markup(text: str, start: int, end: int) -> Around:
    earlier = reversed(list(_TAG.finditer(text, max(start - _REACH, 0), start)))
    later = list(_TAG.finditer(text, end, end + _REACH))[1:]  # past its own closing tag
    parent, neighbours = "", []
    for tags, enters in ((earlier, "/"), (later, "")):
        depth = 0
        for tag in tags:
            is_entered = bool(tag["is_empty"]) or tag["closes"] == enters
            if is_entered and not depth:
                neighbours.append(tag["name"])
            depth += 0 if tag["is_empty"] else 1 if is_entered else -1
            if depth < 0:
                parent = tag["name"]
                break
    return parent, neighbours


def in_lines(text: str, start: int, end: int) -> Around:
    """In YAML, or in a list of labels with their values. Within a line, it is as in brackets."""
    *earlier, head = text[max(start - _REACH, 0) : start].split("\n")
    if head.strip(" \t*-") or not (own := _LINE.match(f"{head}key:")):
        return in_brackets(text, start, end)
    indent, is_in_item, parent, neighbours = len(own["indent"]), not own["item"], "", []
    for line in filter(None, map(_LINE.match, reversed(earlier))):
        if len(line["indent"]) < indent:
            parent = line["key"]
            break
        if len(line["indent"]) == indent and is_in_item:
            neighbours.append(line["key"])
            is_in_item = not line["item"]
    for later in map(_LINE.match, text[end : end + _REACH].split("\n")[1:]):
        if later and (len(later["indent"]) < indent or (len(later["indent"]) == indent and later["item"])):
            break
        neighbours += [later["key"]] if later and len(later["indent"]) == indent else []
    return parent, neighbours
