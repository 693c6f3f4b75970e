"""The text of a scenario as plain values, with the line of each.

In YAML, only `true` and `false` are booleans, and dates and numbers with a leading zero stay text.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, ClassVar

import yaml

from spanward_guard.testing.spelling import squashed

Location = tuple[str | int, ...]
Mistake = tuple[Location, str]

_MOST_VALUES = 50_000
_DEEPEST = 60
_PLAIN_WORDS = {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(0|[1-9][0-9]*)",
    "float": r"[-+]?((0|[1-9][0-9]*)(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?",
    "merge": r"<<",
}


class _Loader(yaml.SafeLoader):
    """YAML 1.1 would read the country NO as false, the postcode 01234 as octal and 12:30 as 750."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {  # type: ignore[misc]
        None: [(f"tag:yaml.org,2002:{tag}", re.compile(f"({words})$")) for tag, words in _PLAIN_WORDS.items()]
    }


class _Dumper(yaml.SafeDumper):
    """It quotes whatever either version of YAML would not read as text."""

    yaml_implicit_resolvers = yaml.SafeDumper.yaml_implicit_resolvers | _Loader.yaml_implicit_resolvers


class ParseError(ValueError):
    def __init__(self, what: str, line: int = 1) -> None:
        super().__init__(what)
        self.line = line


@dataclass
class ParsedFile:
    value: Any
    lines: dict[Location, int] = field(default_factory=dict)
    mistakes: list[Mistake] = field(default_factory=list)

    def line_of(self, location: Location) -> int:
        """Of the value, or else of the nearest one round it."""
        around = (_as_key(location[:length]) for length in range(len(location), 0, -1))
        return next((self.lines[one] for one in around if one in self.lines), 1)


def parse(source: bytes, *, is_json: bool) -> ParsedFile:
    try:
        text = source.decode(json.detect_encoding(source))
        if not is_json:
            document = _outline(text)
            document.value = yaml.load(text, _Loader)
            return document
        document = ParsedFile(json.loads(text))
        with suppress(yaml.YAMLError):  # it only supplies the lines, and nearly all JSON is YAML
            outline = _outline(text.replace("\t", " "))
            document.lines, document.mistakes = outline.lines, outline.mistakes
        return document
    except UnicodeDecodeError as error:
        raise ParseError("this is not UTF-8; save it as that", source.count(b"\n", 0, error.start) + 1) from None
    except json.JSONDecodeError as error:
        raise ParseError(f"this is not JSON: {error.msg}", error.lineno) from None
    except yaml.MarkedYAMLError as error:
        what = ", ".join(filter(None, (error.context, error.problem)))
        raise ParseError(f"this is not YAML: {what}", getattr(error.problem_mark, "line", 0) + 1) from None
    except yaml.YAMLError as error:
        raise ParseError(f"this is not YAML: {str(error).splitlines()[0]}") from None
    except RecursionError:
        raise ParseError("it is nested too deeply") from None


def as_yaml(value: Any) -> str:
    unshared = json.loads(json.dumps(value))  # or a value that stands twice would become an alias
    return yaml.dump(unshared, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=120)


def _outline(text: str) -> ParsedFile:
    document, seen = ParsedFile(None), set()
    for count, (location, line) in enumerate(_walk(yaml.compose(text, _Loader), ())):
        if len(location) > _DEEPEST:
            raise RecursionError
        if count > _MOST_VALUES:
            raise ParseError(f"it has more than {_MOST_VALUES:,} values")
        if location in seen and location[:-1] not in (where for where, _ in document.mistakes):
            document.mistakes.append((location, "is given twice"))
        seen.add(location)
        document.lines[_as_key(location)] = line
    return document


def _walk(node: yaml.Node | None, at: Location) -> Iterator[tuple[Location, int]]:
    children: list[tuple[str | int, yaml.Node, yaml.Node]] = []
    if isinstance(node, yaml.MappingNode):
        children = [(str(key.value), key, value) for key, value in node.value]
    elif isinstance(node, yaml.SequenceNode):
        children = [(index, item, item) for index, item in enumerate(node.value)]
    for name, start, child in children:
        yield (*at, name), start.start_mark.line + 1
        yield from _walk(child, (*at, name))


def _as_key(location: Location) -> Location:
    return tuple(map(squashed, location))
