"""Requests for the codec's tests: small ones by hand, and seeded ones that use every field of OTLP."""

import math
from random import Random

from google.protobuf.descriptor import FieldDescriptor as Field
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from spanward_processors.otlp.signals import NESTING, REQUEST_TYPES, Signal

TRACE_ID = bytes.fromhex("5b8efff798038103d269b633813fc60c")
SPAN_ID = bytes.fromhex("eee19b7ec3c1b174")

_SCALARS = {
    Field.CPPTYPE_BOOL: [True, False],
    Field.CPPTYPE_DOUBLE: [0.0, 0.1, -1e300, math.inf, -math.inf],
    Field.CPPTYPE_ENUM: [0, 1, 2, 77],
    Field.CPPTYPE_INT32: [0, -(2**31), 7],
    Field.CPPTYPE_INT64: [0, -(2**63), 2**53 + 1],
    Field.CPPTYPE_UINT32: [0, 2**32 - 1],
    Field.CPPTYPE_UINT64: [1, 2**64 - 1, 1_700_000_000_123_456_789],
    Field.CPPTYPE_STRING: ["plain", "Zoë 🙂", 'two\nlines\u2028{"resourceSpans": ['],
}


def span(name, **fields):
    return Span(trace_id=TRACE_ID, span_id=SPAN_ID, name=name, **fields)


def traces(*spans):
    return REQUEST_TYPES[Signal.TRACES](resource_spans=[{"scope_spans": [{"spans": spans}]}])


def spans_of(request):
    return [one for resource in request.resource_spans for scope in resource.scope_spans for one in scope.spans]


def names(request):
    return [one.name for one in spans_of(request)]


def random_request(signal, seed):
    return REQUEST_TYPES[signal](**_fields(REQUEST_TYPES[signal].DESCRIPTOR, Random(seed), depth=0))


def mutated(data, seed):
    random, data = Random(seed), bytearray(data)
    for _ in range(random.randint(1, 3)):
        at = random.randrange(len(data))
        insert = random.choice([b"", random.randbytes(1), b"\n", b"[", b'"', b"null", b"1e999"])
        data[at : at + random.choice([0, 1, 1, 20])] = insert
    return bytes(data)


def _fields(kind, random, depth):
    always = {"name", "gauge", "time_unix_nano", *(name for path in NESTING.values() for name in path)}
    return {
        field.name: [_value(field, random, depth) for _ in range(random.randint(1, 2))]
        if field.is_repeated
        else _value(field, random, depth)
        for field in kind.fields
        if field.name in always or (depth < 8 and random.random() < 0.4)
    }


def _value(field, random, depth):
    if field.message_type:
        return _fields(field.message_type, random, depth + 1)
    if field.type == Field.TYPE_BYTES:
        return random.randbytes(16 if field.name == "trace_id" else 8)
    return random.choice(_SCALARS[field.cpp_type])
