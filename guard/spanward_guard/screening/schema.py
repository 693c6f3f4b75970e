"""Validates content against a JSON Schema. It fetches nothing, and tells of a mismatch without quoting the content."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from spanward_guard.errors import needs_extra

try:
    from jsonschema import Draft202012Validator, SchemaError
    from jsonschema.validators import validator_for
    from referencing import Registry, Resource
    from referencing.exceptions import Unresolvable
    from referencing.jsonschema import DRAFT202012
except ImportError as error:
    raise ImportError(needs_extra("schema=", "schema")) from error


class Schema:
    def __init__(self, schema: Mapping[str, Any]) -> None:
        if not isinstance(schema, Mapping):
            raise TypeError("schema= takes a JSON Schema as a dict, such as Model.model_json_schema() returns")
        contents = dict(schema)
        kind = validator_for(contents, default=Draft202012Validator)
        try:
            kind.check_schema(contents)
        except SchemaError as error:
            raise ValueError(f"the schema is not valid at {error.json_path}: {error.message}") from None
        registry: Registry[Any] = Registry()  # the library's own would download what it does not hold
        resource = Resource.from_contents(contents, default_specification=DRAFT202012)
        _check_references(resource, registry.resolver_with_root(resource))
        self._validator = kind(contents, registry=registry)
        self._wants_text = contents.get("type") == "string"

    def mismatch(self, plain: Any) -> str:
        """The place in the schema that the content fails, if any. A place in the content could name a secret key."""
        error = next(self._validator.iter_errors(plain if self._wants_text else _parsed(plain)), None)
        return "/".join(["#", *map(str, error.absolute_schema_path)]) if error else ""


def _parsed(plain: Any) -> Any:
    if isinstance(plain, str):
        with suppress(ValueError):
            if isinstance(document := json.loads(plain.removeprefix("\ufeff")), dict | list):
                return document
    return plain


def _check_references(resource: Resource[Any], resolver: Any) -> None:
    for keyword in ("$ref", "$dynamicRef"):
        if isinstance(resource.contents, Mapping) and (reference := resource.contents.get(keyword)):
            try:
                resolver.lookup(reference)
            except Unresolvable:
                raise ValueError(f"the schema does not hold {reference}, and nothing is fetched") from None
    for inner in resource.subresources():
        _check_references(inner, resolver.in_subresource(inner))
