"""The distinct attributes and strings of a request of spans, without a loop over them in Python.

When protobuf meets a single message field several times it merges them, and joins their lists. So a
request that is parsed with a schema in which messages are single and strings are lists falls flat:
every span's attributes end up in one list. The schema is derived from OTLP's own.
"""

from typing import Any

from google.protobuf import descriptor_pool, message_factory
from google.protobuf.descriptor_pb2 import DescriptorProto, FieldDescriptorProto, FileDescriptorProto
from google.protobuf.unknown_fields import UnknownFieldSet
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import KeyValue

_FIELD = FieldDescriptorProto


def _declare(flat: DescriptorProto, original: Any) -> None:
    """Declares the flat twin of a message."""
    for field in original.fields:
        twin = _FIELD(name=field.name, number=field.number, label=_FIELD.LABEL_REPEATED)
        if field.type == field.TYPE_STRING:
            twin.type = _FIELD.TYPE_STRING
        elif field.message_type is KeyValue.DESCRIPTOR:
            twin.type = _FIELD.TYPE_BYTES
        elif field.message_type:
            inner = flat.nested_type.add(name=f"Field{field.number}")
            twin.type, twin.type_name, twin.label = _FIELD.TYPE_MESSAGE, inner.name, _FIELD.LABEL_OPTIONAL
            _declare(inner, field.message_type)
        else:
            twin.label = _FIELD.LABEL_OPTIONAL
            twin.type = _FIELD.TYPE_INT32 if field.enum_type else field.type
        flat.field.append(twin)


def _twin_of(original: Any) -> Any:
    file = FileDescriptorProto(name="flat.proto", syntax="proto3")
    _declare(file.message_type.add(name="Flat"), original)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Flat"))


_TWIN = _twin_of(ExportTraceServiceRequest.DESCRIPTOR)


def pieces_of(wire: bytes) -> set[bytes | str] | None:
    """Attributes as their bytes, and all other strings. None if there are unknown fields, which could hold anything."""
    pieces: set[bytes | str] = set()
    messages = [_TWIN.FromString(wire)]
    for message in messages:
        if len(UnknownFieldSet(message)):
            return None
        for field, value in message.ListFields():
            if field.message_type:
                messages.append(value)
            elif field.name == "attributes" or field.type == field.TYPE_STRING:
                pieces.update(value[:])
    return pieces
