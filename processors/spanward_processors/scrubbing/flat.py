"""The distinct attributes and strings of a request, without a loop over its spans in Python.

When protobuf meets a single message field several times it merges them, and joins their lists. So a
request that is parsed with a schema in which messages are single and strings are lists falls flat:
every span's attributes end up in one list. The schema is derived from OTLP's own.
"""

from collections.abc import Iterator
from operator import attrgetter
from typing import Any

from google.protobuf import descriptor_pool, message_factory
from google.protobuf.descriptor_pb2 import DescriptorProto, FieldDescriptorProto, FileDescriptorProto
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue

from spanward_processors.signals import REQUEST_TYPES, Request

_FIELD = FieldDescriptorProto
_LEAVES = {KeyValue.DESCRIPTOR: "attributes", AnyValue.DESCRIPTOR: "bodies"}


def _declare(flat: DescriptorProto, original: Any) -> Iterator[tuple[str, str]]:
    """Declares the flat twin of a message. Yields the kind and the path of each list in it."""
    for field in original.fields:
        twin = _FIELD(name=field.name, number=field.number, label=_FIELD.LABEL_REPEATED)
        if field.type == field.TYPE_STRING:
            twin.type = _FIELD.TYPE_STRING
            yield "strings", field.name
        elif field.message_type in _LEAVES:
            twin.type = _FIELD.TYPE_BYTES
            yield _LEAVES[field.message_type], field.name
        elif field.message_type:
            inner = flat.nested_type.add(name=f"Field{field.number}")
            twin.type, twin.type_name, twin.label = _FIELD.TYPE_MESSAGE, inner.name, _FIELD.LABEL_OPTIONAL
            yield from ((kind, f"{field.name}.{path}") for kind, path in _declare(inner, field.message_type))
        else:
            continue
        flat.field.append(twin)


class _Flattener:
    def __init__(self, request_type: type[Request]) -> None:
        file = FileDescriptorProto(name="flat.proto", syntax="proto3")
        lists = list(_declare(file.message_type.add(name="Flat"), request_type.DESCRIPTOR))
        pool = descriptor_pool.DescriptorPool()
        pool.Add(file)
        self._parse = message_factory.GetMessageClass(pool.FindMessageTypeByName("Flat")).FromString
        self._lists = attrgetter(*(path for kind, path in lists if kind != "bodies"))
        self._bodies = [attrgetter(path) for kind, path in lists if kind == "bodies"]

    def __call__(self, wire: bytes) -> set[bytes | str] | None:
        flat = self._parse(wire)
        if any(bodies(flat) for bodies in self._bodies):
            return None
        pieces: set[bytes | str] = set()
        for values in filter(None, self._lists(flat)):
            pieces.update(values[:])
        return pieces


_FLATTENERS = {request_type: _Flattener(request_type) for request_type in REQUEST_TYPES.values()}


def pieces_of(request_type: type[Request], wire: bytes) -> set[bytes | str] | None:
    """Attributes as their bytes, and all other strings. None if there are log bodies, which are neither."""
    return _FLATTENERS[request_type](wire)
