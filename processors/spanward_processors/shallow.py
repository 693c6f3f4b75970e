"""OTLP's messages with their attributes left as bytes. They read and write the same wire format.

Nearly every attribute is known by its key or by its bytes, so only the few others need be parsed.
"""

from collections.abc import Iterator
from typing import Any

from google.protobuf import descriptor_pool, message_factory
from google.protobuf.descriptor_pb2 import DescriptorProto, FieldDescriptorProto, FileDescriptorProto
from opentelemetry.proto.common.v1.common_pb2 import KeyValue, KeyValueList
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from spanward_processors.signals import REQUEST_TYPES, Signal

_pool = descriptor_pool.DescriptorPool()


def _declare(original: Any) -> None:
    for dependency in original.dependencies:
        _declare(dependency)
    file = FileDescriptorProto.FromString(original.serialized_pb)
    for message in file.message_type:
        if message.name != KeyValueList.DESCRIPTOR.name:  # the members of a map are not attributes
            _keep_attributes_as_bytes(message)
    _pool.Add(file)


def _keep_attributes_as_bytes(message: DescriptorProto) -> None:
    for field in message.field:
        if field.type_name == f".{KeyValue.DESCRIPTOR.full_name}":
            field.type = FieldDescriptorProto.TYPE_BYTES
            field.ClearField("type_name")
    for inner in message.nested_type:
        _keep_attributes_as_bytes(inner)


def _twin_of(original: Any) -> Any:
    _declare(original.DESCRIPTOR.file)
    return message_factory.GetMessageClass(_pool.FindMessageTypeByName(original.DESCRIPTOR.full_name))


def _merging_twin_of(original: Any) -> Any:
    """Protobuf merges what it meets twice in a single field, so all of a request's items end up in one list."""
    outer = original.DESCRIPTOR.fields_by_number[1]
    inner = outer.message_type.fields_by_number[2]
    items = inner.message_type.fields_by_number[2]
    package = f"merging.{original.DESCRIPTOR.name}"
    file = FileDescriptorProto(
        name=package, package=package, dependency=[items.message_type.file.name], syntax="proto3"
    )
    for name, field, holds in (("Scope", items, ""), ("Resource", inner, "Scope"), ("Request", outer, "Resource")):
        file.message_type.add(name=name).field.add(
            name="children",
            number=field.number,
            type_name=holds or f".{items.message_type.full_name}",
            type=FieldDescriptorProto.TYPE_MESSAGE,
            label=FieldDescriptorProto.LABEL_OPTIONAL if holds else FieldDescriptorProto.LABEL_REPEATED,
        )
    _pool.Add(file)
    return message_factory.GetMessageClass(_pool.FindMessageTypeByName(f"{package}.Request"))


_REQUESTS = {signal: _twin_of(request_type) for signal, request_type in REQUEST_TYPES.items()}
_MERGING = {signal: _merging_twin_of(request_type) for signal, request_type in REQUEST_TYPES.items()}
shallow_span = _twin_of(Span).FromString


def shallow_items(signal: Signal, wire: bytes) -> Iterator[Any]:
    """The spans, log records or metrics of all scopes, in order."""
    items: list[Any] = _MERGING[signal].FromString(wire).children.children.children[:]
    return iter(items)


def shallow_request(signal: Signal, wire: bytes) -> Any:
    """Without unknown fields, other than those inside attributes."""
    request = _REQUESTS[signal].FromString(wire)
    request.DiscardUnknownFields()
    return request
