"""OTLP's messages with their attributes left as bytes. They read and write the same wire format.

Nearly every attribute is known by its key or by its bytes, so only the few others need be parsed.
"""

from typing import Any

from google.protobuf import descriptor_pool, message_factory
from google.protobuf.descriptor_pb2 import DescriptorProto, FieldDescriptorProto, FileDescriptorProto
from opentelemetry.proto.common.v1.common_pb2 import KeyValue, KeyValueList

from spanward_processors.otlp.signals import ITEM_TYPES, REQUEST_TYPES, Signal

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


_REQUESTS = {signal: _twin_of(request_type) for signal, request_type in REQUEST_TYPES.items()}
LAZY_ITEMS = {signal: _twin_of(item_type).FromString for signal, item_type in ITEM_TYPES.items()}
lazy_span = LAZY_ITEMS[Signal.TRACES]


def lazy_request(signal: Signal, wire: bytes) -> Any:
    """Without unknown fields, other than those inside attributes."""
    request = _REQUESTS[signal].FromString(wire)
    request.DiscardUnknownFields()
    return request
