"""Reads YAML into plain values, remembering the line of each and filling in `${env:NAME}`."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import yaml

Location = tuple[str | int, ...]

_REFERENCE = re.compile(r"\$\$|\$\{(?:env:)?([A-Za-z_]\w*)(?::-([^}]*))?\}")
_QUOTED = re.compile(r" '(?!<[a-z ]+>')[^']{3,}'")
"""What YAML's errors quote from the file. Its names for tokens, such as '<block end>', stay."""
_MERGE = "tag:yaml.org,2002:merge"
_TYPED = {f"tag:yaml.org,2002:{kind}" for kind in ("null", "bool", "int", "float")}
_MOST_VALUES = 200_000


class Document:
    """No mistake quotes the file, since any line may hold a secret."""

    def __init__(self, source: bytes, environment: Mapping[str, str]) -> None:
        self.mistakes: list[tuple[int, str]] = []
        self.value: Any = None
        self._lines: dict[Location, int] = {}
        self._environment = environment
        try:
            self._loader = yaml.SafeLoader(source)
            if root := self._loader.get_single_node():
                self.value = self._read(root, ())
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else 1
            problem = _QUOTED.sub("", error.problem or "").replace("character '\\t'", "a tab")
            hint = "; the file has a non-breaking space" if "\N{NO-BREAK SPACE}".encode() in source else ""
            self.mistakes.append((line, f"not valid YAML: {problem}{hint}"))
        except yaml.reader.ReaderError as error:
            self.mistakes.append((source[: error.position].count(b"\n") + 1, "not text in UTF-8 or UTF-16"))
        except (RecursionError, OverflowError):
            self.mistakes.append((1, "too large, or an alias refers to itself"))

    def line_of(self, location: Location) -> int:
        """The line of the value, or of its nearest parent that the file has."""
        found: Location = ()
        for step in _in_lower_case(location):
            if (*found, step) in self._lines:
                found = (*found, step)
        return self._lines.get(found, 1)

    def _read(self, node: yaml.Node, location: Location) -> Any:
        self._lines.setdefault(_in_lower_case(location), node.start_mark.line + 1)
        if len(self._lines) > _MOST_VALUES:
            raise OverflowError
        if isinstance(node, yaml.MappingNode):
            return self._read_mapping(node, location)
        if isinstance(node, yaml.SequenceNode):
            return [self._read(item, (*location, index)) for index, item in enumerate(node.value)]
        if node.tag in _TYPED:
            with suppress(ValueError, LookupError):  # a tag that the text does not bear out
                return self._loader.construct_object(node)
        filled = _REFERENCE.sub(lambda found: self._look_up(found, node.start_mark.line + 1), node.value)
        return None if filled == "null" and filled != node.value else filled

    def _read_mapping(self, node: yaml.MappingNode, location: Location) -> dict[str, Any]:
        seen = set()
        for key, _ in node.value:
            if key.tag != _MERGE and str(key.value) in seen:
                self.mistakes.append((key.start_mark.line + 1, f"the key {key.value} is given twice"))
            seen.add(str(key.value))
        self._loader.flatten_mapping(node)
        mapping = {}
        for key, value in node.value:
            name = key.value if isinstance(key, yaml.ScalarNode) else "?"
            self._lines[_in_lower_case((*location, name))] = key.start_mark.line + 1
            mapping[name] = self._read(value, (*location, name))
        return mapping

    def _look_up(self, reference: re.Match[str], line: int) -> str:
        name, default = reference.groups()
        if name is None:
            return "$"
        value: str | None = self._environment.get(name)
        if value is None and default is None:
            self.mistakes.append((line, f"the environment variable {name} is not set"))
        return value or default or ""


def _in_lower_case(location: Location) -> Location:
    return tuple(step.lower() if isinstance(step, str) else step for step in location)
