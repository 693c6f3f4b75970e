"""Tool calls whose arguments or result break a JSON Schema, from the policy or from the trace."""

import ast
import re
import warnings
from collections.abc import Iterator
from itertools import islice
from typing import TYPE_CHECKING, Any

import orjson
from msgspec.structs import asdict

from spanward_processors.base.cache import Cache
from spanward_processors.conventions.info import Definition, SpanInfo, ToolCall, ToolContent
from spanward_processors.conventions.tools import canonical_arguments
from spanward_processors.findings.catalogue import Evidence
from spanward_processors.findings.settings import SchemaSettings
from spanward_processors.otlp.signals import AcceptResult
from spanward_processors.run.schema_state import SchemaState, SchemaViolation
from spanward_processors.run.tally import Tally

if TYPE_CHECKING:
    from spanward_processors.base.validation import Validator

_LARGEST_VALUE, _LARGEST_REPR, _MOST_HELD = 256 << 10, 16 << 10, 1 << 20
_MOST_TOOLS, _MOST_VERSIONS, _MOST_FINGERPRINTS = 500, 4, 500
_ENTRY_WEIGHT, _BYTES_FOR_A_BYTE = 300, 10
# A step takes some microseconds. A schema from the policy is trusted with more.
_FREE_STEPS, _MOST_STEPS, _TRUST = 100, 3000, 15
# What the traces' own schemas may take in one request, for one run and for all.
_STEPS_A_RUN, _STEPS_A_REQUEST = 12_000, 60_000
_PLAIN, _MOST_OF_A_VALUE = re.compile(r"[\w @.,:+-]{6,40}", re.ASCII), 50
"""Text that reads the same under any number of JSON encodings."""
_ABRIDGED = re.compile(rb' \d{12,20}"')


class Schemas:
    def __init__(self, settings: SchemaSettings) -> None:
        self._settings = settings
        self._validators = Cache[int, tuple[Any, "Validator"]](16 << 20)
        """Keyed by `id(schema)`. Each entry holds its schema, so that the id is not reused."""

    def check(self, tally: Tally, infos: list[SpanInfo], result: AcceptResult | None) -> None:
        """Notes the violations among these calls, and among earlier ones that these spans complete.

        `result` is that of the request that brought them, or None if they were read back from the spool.
        """
        schema_state = tally.schema_state = tally.schema_state or SchemaState()
        due = [held for info in infos for one in info.definitions for held in _define(schema_state, one)]
        for info in infos:
            if (content := info.content) and (self._settings.from_traces or content.call.name in self._settings.tools):
                due.append(content)
                if not content.arguments:
                    schema_state.without_arguments.append(content.call)
        for call in [call for call in schema_state.without_arguments if call.arguments]:
            schema_state.without_arguments.remove(call)
            if call.arguments and not _ABRIDGED.search(call.arguments):
                due.append(ToolContent(call, call.arguments.decode(), ""))
        left = allowed = min(_STEPS_A_RUN, _STEPS_A_REQUEST - (result.schema_steps if result else 0))
        for content in due:
            left -= self._check(schema_state, content, left)
        if result:
            result.schema_steps += allowed - left

    def _check(self, schema_state: SchemaState, content: ToolContent, most_steps: float) -> float:
        """Returns the steps taken on the trace's own schemas. The policy's are always applied."""
        call, taken = content.call, 0.0
        own, traced = self._settings.tools.get(call.name), schema_state.definitions.get(call.name, [])
        for part, text in (("arguments", content.arguments), ("result", content.result)):
            trusted = getattr(own, part, None)
            schemas = [trusted] if trusted else [schema for one in traced if (schema := getattr(one, part))]
            if not (schemas and 0 < len(text) <= _LARGEST_VALUE and (trusted or taken < most_steps)):
                continue
            steps = min(_FREE_STEPS + len(text), _MOST_STEPS) * (_TRUST if trusted else 1 / len(schemas))
            readings = _arguments(text) if part == "arguments" else _results(text)
            validators = [self._validator(schema_state, schema) for schema in schemas]
            verdicts = [one.broken_rule(value, steps) for one in validators for value in readings]
            taken += 0 if trusted else sum(cost for _, cost in verdicts)
            # Two agents may each have a tool of this name, so it is enough to fit one definition.
            if verdicts and all(rule for rule, _ in verdicts):
                self._note(schema_state, call, SchemaViolation(call.name, part, verdicts[0][0]), readings[0])
        if self._settings.from_traces and not traced and schema_state.held + _weight(content) <= _MOST_HELD:
            schema_state.undefined.setdefault(call.name, []).append(content)
            schema_state.held += _weight(content)
        return taken

    def _note(self, schema_state: SchemaState, call: ToolCall, violation: SchemaViolation, value: Any) -> None:
        schema_state.violations.setdefault(call.span_id, violation)
        if self._settings.on_violation == "withhold":
            schema_state.withheld.add(call.span_id)
            if len(schema_state.fingerprints) < _MOST_FINGERPRINTS:
                schema_state.fingerprints |= _fingerprints(call.call_id, value)

    def _validator(self, schema_state: SchemaState, schema: Any) -> "Validator":
        from spanward_processors.base.validation import Validator  # jsonschema is slow to import

        if id(schema) not in schema_state.validators:
            if not (known := self._validators.get(id(schema))):
                self._validators.put(id(schema), known := (schema, Validator(schema)), _size(schema))
            schema_state.validators[id(schema)] = known[1]
        return schema_state.validators[id(schema)]


def schema_violation(schema_state: SchemaState) -> Iterator[Evidence]:
    if schema_state.violations:
        first = next(iter(schema_state.violations.values()))
        what = "arguments of {} break" if first.part == "arguments" else "result of {} breaks"
        message = f"The {what.format(first.tool)} the schema at {first.rule}."
        details = {"count": len(schema_state.violations), **asdict(first)}
        yield Evidence("schema_violation", message, list(schema_state.violations), details)


def _define(schema_state: SchemaState, definition: Definition) -> list[ToolContent]:
    """Returns the calls that were waiting for it."""
    if len(schema_state.definitions) >= _MOST_TOOLS and definition.tool not in schema_state.definitions:
        return []
    versions = schema_state.definitions.setdefault(definition.tool, [])
    if len(versions) < _MOST_VERSIONS and not any(one is definition or _are_equal(one, definition) for one in versions):
        versions.append(definition)
        schema_state.weight += _size([definition.tool, definition.arguments, definition.result])
    waiting = schema_state.undefined.pop(definition.tool, [])
    schema_state.held -= sum(map(_weight, waiting))
    return waiting


def _fingerprints(call_id: str, value: Any) -> set[bytes]:
    """The call's id, by which a model's messages quote it, and samples of the value."""
    samples = (_PLAIN.search(str(leaf)) for leaf in _leaves([value, call_id]))
    return {sample[0].encode() for sample in islice(filter(None, samples), _MOST_OF_A_VALUE)}


def _leaves(value: Any) -> Iterator[Any]:
    stack = [value]
    while stack:
        if isinstance(value := stack.pop(), dict | list):
            stack += value.values() if isinstance(value, dict) else value
        else:
            yield value


def _are_equal(one: Definition, other: Definition) -> bool:
    try:
        return one == other
    except RecursionError:
        return True


def _size(schema: Any) -> int:
    """In memory, roughly."""
    try:
        return _BYTES_FOR_A_BYTE * len(orjson.dumps(schema))
    except TypeError:  # nested too deeply
        return _LARGEST_VALUE


def _weight(content: ToolContent) -> int:
    return _ENTRY_WEIGHT + len(content.arguments) + len(content.result)


def _arguments(text: str) -> list[Any]:
    """Empty unless they are an object: some instrumentations record a sole argument bare."""
    match value := _parsed(text):
        case {"input_str": str(inner)}:
            value = value.get("inputs") or _parsed(inner)
        case {"args": [], "kwargs": named}:
            value = named
        case {"args": list(), "kwargs": dict()}:
            return []
    return [value] if isinstance(value, dict) else []


def _results(text: str) -> list[Any]:
    """What the result may be. `42` is recorded alike as a number and as text."""
    match value := _parsed(text):
        case {"structuredContent": inner, "content": list()}:  # MCP's envelope
            return [inner, value]
        case [{"text": str(inner)}]:  # one block of a message
            return [_parsed(inner), value]
        case dict() | list():
            return [value]
    is_cut_off = text[0] in "{[" and text.rstrip()[-1] not in "}]"
    is_masked = canonical_arguments(text) is None
    return [] if is_cut_off or is_masked else [value, text]


def _parsed(text: str) -> Any:
    """JSON, or the repr of such a value in Python; anything else as it is."""
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError:
        if len(text) > _LARGEST_REPR or not text.startswith(("{", "[", "True", "False", "None")):
            return text
    try:
        with warnings.catch_warnings(action="ignore"):  # they would quote the text
            return orjson.loads(orjson.dumps(ast.literal_eval(text)))
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
        return text
