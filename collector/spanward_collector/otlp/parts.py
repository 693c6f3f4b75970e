"""A request taken apart into resources, scopes and items, so that each part can fail alone."""

from dataclasses import dataclass
from typing import Any, Protocol, Self

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import DecodeError, Message

from spanward_collector.otlp.errors import MalformedError
from spanward_collector.otlp.json_mapping import read_fields, spellings


class Part(Protocol):
    """One message of a request, not yet read."""

    def split(self, field: FieldDescriptor) -> tuple[Self, list[Self]]:
        """This part without the repeated `field`, and the parts in that field."""

    def read(self, kind: Any) -> Message:
        """This part as a message of the descriptor `kind`."""


@dataclass(frozen=True, slots=True)
class JsonPart:
    node: object
    depth: int = 0

    def split(self, field: FieldDescriptor) -> tuple["JsonPart", list["JsonPart"]]:
        if not isinstance(self.node, dict):
            raise MalformedError(f"what should hold {field.json_name} is not a JSON object")
        rest = dict(self.node)
        lists = [found for key in spellings(field) if (found := rest.pop(key, None)) is not None]
        if not all(isinstance(found, list) for found in lists):
            raise MalformedError(f"{field.json_name} is not a JSON array")
        # In the years between two names, writers filled both with the same items.
        children: list[object] = next(filter(None, lists), [])
        return JsonPart(rest, self.depth), [JsonPart(one, self.depth + 1) for one in children if one is not None]

    def read(self, kind: Any) -> Message:
        return message_factory.GetMessageClass(kind)(**read_fields(kind, self.node, self.depth))


def _envelope_class() -> Any:
    """A message that leaves fields 1 and 2, where OTLP nests its parts, as lists of unparsed bytes."""
    field = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="envelope.proto", syntax="proto3")
    fields = file.message_type.add(name="Envelope").field
    for number in (1, 2):
        fields.add(name=f"field{number}", number=number, type=field.TYPE_BYTES, label=field.LABEL_REPEATED)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Envelope"))


_Envelope = _envelope_class()


@dataclass(frozen=True, slots=True)
class ProtobufPart:
    body: bytes
    path: tuple[FieldDescriptor, ...] = ()
    """The fields that lead here from the request."""

    def split(self, field: FieldDescriptor) -> tuple["ProtobufPart", list["ProtobufPart"]]:
        try:
            envelope = _Envelope.FromString(self.body)
        except DecodeError:
            raise MalformedError("not valid protobuf: it is cut short, damaged or something else") from None
        name, path = f"field{field.number}", (*self.path, field)
        children = [ProtobufPart(body, path) for body in getattr(envelope, name)]
        envelope.ClearField(name)
        return ProtobufPart(envelope.SerializeToString(), self.path), children

    def read(self, kind: Any) -> Message:
        # Parsed as the only part of a request, because the limit on nesting counts from the top.
        body = self.body
        for field in reversed(self.path):
            body = _Envelope(**{f"field{field.number}": [body]}).SerializeToString()
        top: Any = self.path[0].containing_type if self.path else kind
        try:
            message = message_factory.GetMessageClass(top).FromString(body)
        except DecodeError:
            raise MalformedError(f"{kind.name} has invalid UTF-8, is nested too deeply or is damaged") from None
        for field in self.path:
            message = getattr(message, field.name)[0]
        return message
