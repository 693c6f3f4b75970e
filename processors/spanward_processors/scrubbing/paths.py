"""Path rules: which of them apply where, and what they choose in a document."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any, NamedTuple

from jsonpath_rfc9535 import JSONPathQuery, JSONPathRecursionError

from spanward_processors.scrubbing.jsonpath import chooses_by_position, compile_path, locations, name_at_any_depth
from spanward_processors.scrubbing.keys import CONVENTION_KEY, KeyRule, SensitiveKeys
from spanward_processors.scrubbing.pairs import Chosen
from spanward_processors.scrubbing.rules import TOO_DEEP, Rule, UnscrubbableError
from spanward_processors.scrubbing.settings import PathRule
from spanward_processors.scrubbing.syntax import MOST_BRACKETS, Node, read_values

Step = str | int
_DOCUMENT_START = re.compile(r"\s*+[\[{]")
_CONSTANTS = {"None": None, "True": True, "False": False}


class Target(NamedTuple):
    """What a path chose, as the steps that are still to be taken to it."""

    steps: tuple[Step, ...]
    rule: Rule


def by_first_step(targets: Iterable[Target]) -> dict[Step, list[Target]]:
    onward = defaultdict(list)
    for steps, rule in targets:
        if steps:
            onward[steps[0]].append(Target(steps[1:], rule))
    return onward


class Scope:
    """The rules in force for one attribute of one tool."""

    def __init__(self, paths: Sequence[PathRule], keys: SensitiveKeys, finds_names: bool, reads_prose: bool) -> None:
        self.reads_prose = reads_prose
        """False for labels and for the names of tools, agents and models."""
        self.finds_names = finds_names and reads_prose
        self.queries: list[tuple[JSONPathQuery, Rule]] = []
        self._keys = keys
        # `$..name` is by far the commonest path. As a key rule it needs no parsing, and also works
        # in query strings and in documents that have lost their beginning.
        self._names: dict[str, KeyRule] = {}
        for path in paths:
            query = compile_path(path.path)
            must_keep_place = path.action == "remove" and chooses_by_position(query)
            rule = Rule(path.type, path.path, "redact" if must_keep_place else path.action)
            if name := name_at_any_depth(query):
                self._names.setdefault(name, KeyRule(rule, is_exact=True))
            else:
                self.queries.append((query, rule))

    def rule_for(self, key: str) -> KeyRule | None:
        if self._names:
            if named := self._names.get(key):
                return named
            last = re.split(r"[.\[ ]", key)[-1].lstrip("-")
            if (named := self._names.get(last)) and not CONVENTION_KEY.fullmatch(key):
                return named
        return self._keys.rule_for(key)

    def targets(self, document: Any, check_time: Callable[[], None]) -> list[Target]:
        try:
            return [
                Target(steps, rule) for query, rule in self.queries for steps in locations(query, document, check_time)
            ]
        except JSONPathRecursionError:
            raise UnscrubbableError(TOO_DEEP) from None

    def targets_in_attribute(self, key: str, value: Any, check_time: Callable[[], None]) -> list[Target]:
        """`user.address` is `$.user.address` and `$['user.address']`, and its value is a document too."""
        found = self.targets(value, check_time) if isinstance(value, dict | list) else []
        for steps in {(key,), (key,) if CONVENTION_KEY.fullmatch(key) else tuple(key.split(".", 16))}:
            document = value
            for step in reversed(steps):
                document = [document] if step.isdecimal() else {step: document}
            found += (Target(target.steps[len(steps) :], target.rule) for target in self.targets(document, check_time))
        return list(dict.fromkeys(found))


class Scopes:
    def __init__(self, paths: Sequence[PathRule], keys: SensitiveKeys, finds_names: bool) -> None:
        self._paths = paths
        self.all_tools = frozenset(path.tool for path in paths if path.tool)
        self._scope = lru_cache(maxsize=256)(lambda paths, reads_prose: Scope(paths, keys, finds_names, reads_prose))
        self.of: Callable[[frozenset[str], str, bool], Scope] = lru_cache(maxsize=4096)(self._of)
        self.names = [name for path in paths if (name := name_at_any_depth(compile_path(path.path)))]

    def tools_like(self, tool: str) -> frozenset[str]:
        """The `tool` patterns of the policy that a tool's name matches."""
        return frozenset(pattern for pattern in self.all_tools if fnmatchcase(tool, pattern))

    def _of(self, tools: frozenset[str], attribute: str, is_label: bool) -> Scope:
        paths = tuple(
            path
            for path in self._paths
            if (not path.tool or path.tool in tools) and (not path.attribute or fnmatchcase(attribute, path.attribute))
        )
        return self._scope(paths, not is_label and not CONVENTION_KEY.fullmatch(attribute))


def as_document(text: str, check_time: Callable[[], None], depth: int = 0) -> Any:
    """A string that holds a document is that document, so a path runs on through it."""
    return _plain(next(read_values(text)), check_time, depth) if _DOCUMENT_START.match(text) else text


def _steps(node: Node) -> dict[Step, Node]:
    """A bracket's members by key or index. Of duplicate keys, the later ones get a tab and a number."""
    members = node.members or []
    if node.opening != "{" and not any(member.key for member in members):
        return dict(enumerate(members))
    steps: dict[Step, Node] = {}
    for index, member in enumerate(members):
        name = member.key.text if member.key else ""
        steps[f"{name}\t{index}" if name in steps else name] = member
    return steps


def _plain(node: Node, check_time: Callable[[], None], depth: int) -> Any:
    if node.members is not None:
        check_time()
        if depth > MOST_BRACKETS:
            raise UnscrubbableError(TOO_DEEP)
        values = {step: _plain(member, check_time, depth + 1) for step, member in _steps(node).items()}
        return list(values.values()) if 0 in values or (not values and node.opening != "{") else values
    if node.opening:
        return as_document(node.text, check_time, depth)
    try:
        return json.loads(node.text)
    except ValueError:
        return _CONSTANTS.get(node.text, node.text)


def _documents(nodes: Iterable[Node]) -> Iterator[Node]:
    for node in nodes:
        if node.members is not None:
            yield node
            if node.opening == "(":  # a remark in prose, or a call round the document
                yield from _documents(node.members)


class Selection:
    """What paths choose in one text: values here, and targets that lie inside its string literals."""

    def __init__(self, text: str, scope: Scope, inherited: Sequence[Target], check_time: Callable[[], None]) -> None:
        self.chosen: list[Chosen] = []
        self.inside: dict[int, tuple[Target, ...]] = {}
        for document in _documents(read_values(text)):
            own = scope.targets(_plain(document, check_time, 0), check_time)
            self._follow(document, [*inherited, *own], is_member=False)
            inherited = ()

    def _follow(self, node: Node, targets: Sequence[Target], is_member: bool = True) -> None:
        if arrived := next((target for target in targets if not target.steps), None):
            quote = "'" if node.key and node.key.opening == "'" else '"'
            self.chosen.append(Chosen(arrived.rule, node, quote, (node.key or node).start if is_member else None))
        elif node.members is None:
            self.inside[node.start] = tuple(targets)
        else:
            onward = by_first_step(targets)
            for step, member in _steps(node).items():
                own = onward.get(step, [])
                if member.key and member.key.text != step:
                    own = own + onward.get(member.key.text, [])
                if own:
                    self._follow(member, own)
