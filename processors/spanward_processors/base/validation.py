"""JSON Schema validation at a bounded cost, for schemas and values that may be hostile.

Each keyword is paid for from an allowance, patterns run in linear time, and no reference leaves the schema.
"""

from collections.abc import Callable, Iterator
from contextvars import ContextVar
from functools import cache, lru_cache, partial
from typing import Any

import jsonschema
import orjson
import re2
from jsonschema import ValidationError, validators
from referencing import Registry

_DRAFTS = {
    "draft-04": jsonschema.Draft4Validator,
    "draft-06": jsonschema.Draft6Validator,
    "draft-07": jsonschema.Draft7Validator,
}
_UNSUPPORTED = ("unevaluatedProperties", "unevaluatedItems", "$dynamicRef")
_LISTS = ("allOf", "anyOf", "oneOf", "prefixItems", "required")
_OPTIONS = re2.Options()
_OPTIONS.max_mem, _OPTIONS.log_errors = 256 << 10, False
_LONGEST_PATTERN, _LONGEST_RULE = 1000, 200

Keyword = Callable[[Any, Any, Any, Any], Iterator[ValidationError] | None]
_steps_left = ContextVar[float]("steps_left")


class _UncheckableError(Exception):
    pass


# The library puts the value and the schema into the message of every error, also of those that it then discards.
class _Object(dict[str, Any]):
    __repr__ = object.__repr__


class _Array(list[Any]):
    __repr__ = object.__repr__


class _Text(str):
    __slots__ = ()
    __repr__ = object.__repr__


class Validator:
    def __init__(self, schema: dict[str, Any]) -> None:
        try:
            self._validator = _bounded(_draft_of(schema))(_unprintable(schema, is_schema=True), registry=Registry())
        except Exception:  # nested too deeply, or no schema at all
            self._validator = None

    def broken_rule(self, value: Any, steps: float) -> tuple[str, float]:
        """Where in the schema the first keyword is that the value breaks, and the steps that it took to tell.

        The place is empty if the value is valid, or could not be checked.
        """
        _steps_left.set(steps)
        return self._broken_rule(value), steps - max(_steps_left.get(), 0)

    def _broken_rule(self, value: Any) -> str:
        try:
            error = next(self._validator.iter_errors(_unprintable(value)), None)
        except Exception:  # an invalid schema can raise anything
            return ""
        if error is None:
            return ""
        path = list(error.absolute_schema_path)
        if error.validator == "required":
            path += [name for name in error.validator_value if name not in error.instance][:1]
        return "/".join(["#", *(part[:] if isinstance(part, str) else str(part) for part in path)])[:_LONGEST_RULE]


def check_schema(schema: dict[str, Any]) -> None:
    """Raises ValueError for a schema that is invalid, or that `Validator` could not apply."""
    try:
        _draft_of(schema).check_schema(schema)
        orjson.dumps(schema)
    except jsonschema.SchemaError as error:
        raise ValueError(f"not a JSON Schema, at {error.json_path}: {error.message[:_LONGEST_RULE]}") from None
    except TypeError as error:
        raise ValueError(f"not JSON: {error}") from None
    for keyword, value in _members(schema):
        if keyword in _UNSUPPORTED or (keyword == "$ref" and isinstance(value, str) and not _is_local(value)):
            raise ValueError(
                f"{keyword} is not supported" + ", except for #/... within the schema" * (keyword == "$ref")
            )
        if keyword == "pattern" and isinstance(value, str) and not _compiled(value):
            raise ValueError("a pattern must be short and in RE2's syntax, which has no look-around or back-references")


def _members(value: Any) -> Iterator[tuple[Any, Any]]:
    for key, inner in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        yield key, inner
        yield from _members(inner)


def _draft_of(schema: dict[str, Any]) -> Any:
    named = str(schema.get("$schema"))
    return next((draft for name, draft in _DRAFTS.items() if name in named), jsonschema.Draft202012Validator)


def _unprintable(value: Any, *, is_schema: bool = False) -> Any:
    if isinstance(value, dict):
        # These would make the library change to a validator with no bounds, or to another base for references.
        dropped = ("$schema", "$id", "id") if is_schema else ()
        return _Object({
            _Text(key): _unprintable(inner, is_schema=is_schema)
            for key, inner in value.items()
            if not (key in dropped and isinstance(inner, str))
        })  # fmt: skip
    if isinstance(value, list):
        return _Array([_unprintable(inner, is_schema=is_schema) for inner in value])
    return _Text(value) if isinstance(value, str) else value


def _pay(steps: float) -> None:
    _steps_left.set(left := _steps_left.get() - steps)
    if left < 0:
        raise _UncheckableError


@cache
def _bounded(draft: Any) -> Any:
    own: dict[str, Keyword] = {
        "pattern": _pattern,
        "patternProperties": _pattern_properties,
        "additionalProperties": _additional_properties,
        "uniqueItems": _unique_items,
        "type": partial(_type_in_any_case, draft.VALIDATORS["type"]),
    }
    keywords = {name: _paid(name, keyword) for name, keyword in (draft.VALIDATORS | own).items()}
    return validators.extend(draft, keywords)  # type: ignore[no-untyped-call]


def _paid(name: str, keyword: Keyword) -> Keyword:
    def paid(validator: Any, given: Any, value: Any, schema: Any) -> Iterator[ValidationError] | None:
        if name in _UNSUPPORTED or (name == "$ref" and not _is_local(given)):
            raise _UncheckableError
        if name in _LISTS:
            if not isinstance(given, list):
                raise _UncheckableError
            _pay(len(given))
        if name in ("enum", "const", "dependencies", "dependentRequired", "$ref"):
            _pay(len(orjson.dumps(given, option=orjson.OPT_NON_STR_KEYS)) / 50)
        _pay(1 + sum(len(one) for one in (given, value, schema) if isinstance(one, dict | list)) / 4)
        if value is None and schema.get("nullable") is True:  # OpenAPI's, which some model providers use
            return None
        return keyword(validator, given, value, schema)

    return paid


def _is_local(reference: str) -> bool:
    return reference == "#" or reference.startswith("#/")


@lru_cache(maxsize=64)
def _compiled(pattern: str) -> Any:
    try:
        return re2.compile(pattern[:], _OPTIONS) if len(pattern) <= _LONGEST_PATTERN else None
    except re2.error:
        return None


def _occurs(pattern: str, text: str) -> bool:
    if not (compiled := _compiled(pattern)):
        raise _UncheckableError
    _pay(1 + compiled.programsize * (len(text) + 20) / 1000)
    return compiled.search(text[:]) is not None


def _pattern(_: Any, pattern: str, value: Any, __: Any) -> Iterator[ValidationError]:
    if isinstance(value, str) and not _occurs(pattern, value):
        yield ValidationError("no match")


def _pattern_properties(validator: Any, by_pattern: Any, value: Any, _: Any) -> Iterator[ValidationError]:
    for key in value if isinstance(value, dict) else ():
        for pattern, schema in by_pattern.items():
            if _occurs(pattern, key):
                yield from validator.descend(value[key], schema, schema_path=pattern)


def _additional_properties(validator: Any, additional: Any, value: Any, schema: Any) -> Iterator[ValidationError]:
    named, patterns = schema.get("properties", ()), schema.get("patternProperties", ())
    for key in value if isinstance(value, dict) else ():
        if key not in named and not any(_occurs(pattern, key) for pattern in patterns):
            yield from (
                [ValidationError("unknown")] if additional is False else validator.descend(value[key], additional)
            )


def _type_in_any_case(usual: Keyword, validator: Any, given: Any, *more: Any) -> Iterator[ValidationError] | None:
    """Gemini writes OBJECT and STRING."""
    return usual(validator, given.lower() if isinstance(given, str) else given, *more)


def _unique_items(_: Any, is_wanted: Any, value: Any, __: Any) -> Iterator[ValidationError]:
    if is_wanted and isinstance(value, list):
        items = [orjson.dumps(item, option=orjson.OPT_SORT_KEYS | orjson.OPT_NON_STR_KEYS) for item in value]
        _pay(sum(map(len, items)) / 200)
        if len(set(items)) < len(items):
            yield ValidationError("a repeat")
