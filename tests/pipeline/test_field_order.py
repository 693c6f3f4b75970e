"""The Collector writes each message's fields last to first."""

import pytest
from google.protobuf.message import Message

from spanward_collector.otlp.codec import decode_protobuf
from spanward_processors.otlp.signals import Signal
from tests.support.spans import PAYLOAD, attributes_of, model, request, root


def backwards(message):
    parts = []
    for field, value in reversed(message.ListFields()):
        for item in value if field.is_repeated else [value]:
            if isinstance(item, Message):
                inner = backwards(item)
                parts += varint(field.number << 3 | 2), varint(len(inner)), inner
            else:
                parts.append(type(message)(**{field.name: [item] if field.is_repeated else item}).SerializeToString())
    return b"".join(parts)


def varint(number):
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + varint(number >> 7)


@pytest.mark.parametrize("write_first", [backwards, lambda message: message.SerializeToString()])
def test_the_order_of_fields_changes_nothing(world, trace, write_first):
    first, rest = request(model(trace, 2)), request(model(trace, 3), root(trace, {"step": 3, "note": PAYLOAD}))
    serialized = write_first(first) + backwards(rest)
    world.pipeline.accept(*decode_protobuf(Signal.TRACES, serialized).slices, world.now)
    world.settle()
    assert (world.summary(trace)["turns"], world.summary(trace)["input_tokens"]) == (2, 200)
    assert attributes_of(world.cold.spans(trace)[-1]) == {"step": 3}
    assert PAYLOAD not in world.cold
