import gzip
import io
import json
import os
import threading

import pytest
import zstandard

from spanward_collector.otlp.codec import encode_json
from spanward_collector.otlp.files import Located, Unreadable, read_requests
from spanward_processors.otlp.signals import Signal
from tests.otlp.samples import mutated, names, random_request, span, traces

REQUESTS = [traces(span(name)) for name in ("a", "Zoë\u2028🙂", "c")]
LINES = [encode_json(request) for request in REQUESTS]
DOCUMENTS = [json.loads(line) for line in LINES]
SERIALIZED = [request.SerializeToString() for request in REQUESTS]
JSON_LINES = b"\n".join(LINES) + b"\n"
A, _, C = LINES


def framed(bodies):
    return b"".join(len(body).to_bytes(4) + body for body in bodies)


def pretty(document, indent=2):
    return json.dumps(document, indent=indent).encode()


LAYOUTS = {
    "lines": JSON_LINES,
    "CRLF and blank lines": b"\r\n" + JSON_LINES.replace(b"\n", b"\r\n\r\n"),
    "joined files with marks": b"".join(b"\xef\xbb\xbf" + line + b"\n" for line in LINES),
    "UTF-16": JSON_LINES.decode().encode("utf-16"),
    "UTF-16, big end first": ("\ufeff" + JSON_LINES.decode()).encode("utf-16-be"),
    "run together": b"".join(LINES),
    "pretty": b"\n".join(map(pretty, DOCUMENTS)),
    "array": b"[\n" + b",\n".join(LINES) + b"\n]",
    "pretty array": pretty(DOCUMENTS),
    "array without indents": pretty(DOCUMENTS, indent=0),
    "Tempo": JSON_LINES.replace(b"resourceSpans", b"batches"),
    "Tempo's wrapper": b"\n".join(pretty({"trace": one, "metrics": {}}) for one in DOCUMENTS),
    "protobuf": b"".join(SERIALIZED),
    "framed protobuf": framed(SERIALIZED),
    "framed, compressed protobuf": framed(map(zstandard.compress, SERIALIZED)),
    "framed, compressed JSON": framed(map(zstandard.compress, LINES)),
}
PACKINGS = {
    "plain": bytes,
    "gzip": gzip.compress,
    "zstd": zstandard.compress,
    "gzip in two members": lambda data: gzip.compress(data[:9]) + gzip.compress(data[9:]),
    "zstd in two frames": lambda data: zstandard.compress(data[:9]) + zstandard.compress(data[9:]),
}


def read(data):
    return list(read_requests(io.BytesIO(data), "f"))


def names_read(data):
    """Each request as its place and its spans' names, and each failure as its place alone."""
    return [(one.where, *names(one.request)) if isinstance(one, Located) else one.where for one in read(data)]


@pytest.mark.parametrize("packing", PACKINGS)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_spans(layout, packing):
    found = read(PACKINGS[packing](LAYOUTS[layout]))
    assert [name for one in found for name in names(one.request)] == ["a", "Zoë\u2028🙂", "c"]


@pytest.mark.parametrize("signal", Signal)
def test_the_signal_is_told_by_content(signal):
    for seed in range(25):
        request = random_request(signal, seed)
        assert read(request.SerializeToString()) == [Located(request, "f")], seed
        assert read(encode_json(request)) == [Located(request, "f:1")], seed


def test_protobuf_that_opens_like_json():
    request = traces(span("a" * 89))
    assert request.SerializeToString().startswith(b"\n{")
    assert read(request.SerializeToString()) == [Located(request, "f")]


@pytest.mark.parametrize(
    "bad",
    [b"2026-01-01 12:00:00 started", b'{"level": "info"}', b"null", b"\0\0\0", b'{"resourceSpans": 3}'],
)
def test_a_bad_line_is_named_and_passed_over(bad):
    assert names_read(b"\n".join([A, bad, b"", C])) == [("f:1", "a"), "f:2", ("f:4", "c")]


def test_a_line_cut_anywhere_costs_only_itself():
    for length in range(1, len(A)):
        assert names_read(b"\n".join([A, A[:length], C])) == [("f:1", "a"), "f:2", ("f:3", "c")], length


def test_a_writer_that_starts_again_in_the_middle_of_a_line():
    assert names_read(A[:70] + C) == ["f:1", ("f:1", "c")]


def test_a_mistake_in_a_pretty_array_is_named_by_its_own_line():
    text = pretty(DOCUMENTS[::2]).replace(b'"name": "a"', b'"name": a')
    line = text[: text.index(b'"name": a')].count(b"\n") + 1
    assert names_read(text) == [f"f:{line}", (f"f:{line + 8}", "c")]


def test_an_array_cut_between_its_items_is_not_taken_for_whole():
    assert names_read(b"[\n" + A + b",\n") == [("f:2", "a"), "f:2"]


def test_a_bad_span_is_reported_beside_the_rest_of_its_request():
    located, unreadable = read(encode_json(traces(span("a"), span("b"))).replace(b'"b"', b"[]"))
    assert names(located.request) == ["a"]
    assert unreadable == Unreadable(
        "f:1", "1 of its spans cannot be read: Span.name has the wrong type or an invalid value"
    )


@pytest.mark.parametrize("compress", [gzip.compress, zstandard.compress])
def test_a_compressed_file_cut_short_gives_what_it_has(compress):
    first, *_, last = read(compress(JSON_LINES) + compress(JSON_LINES)[:-12])
    assert (first.where, last) == ("f:1", Unreadable("f", "the compressed data is cut short or damaged"))


def test_a_frame_cut_short():
    assert names_read(framed(SERIALIZED[::2])[:-1]) == [("f, request 1", "a"), "f, request 2"]


@pytest.mark.parametrize("data", [b"\x89PNG\r\n\x1a\n\0\0\n\n\1", SERIALIZED[0][:-1], b'{"data": [{"spans": []}]}'])
def test_a_file_of_another_kind_is_one_failure(data):
    assert [type(one) for one in read(data)] == [Unreadable]


@pytest.mark.parametrize("data", [b"", b"\r\n", b"[]", b"{}\n", gzip.compress(b"", mtime=0)])
def test_an_empty_file_is_no_failure(data):
    assert read(data) == []


@pytest.mark.parametrize("packing", ["plain", "gzip", "zstd"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_damage_is_reported_and_never_raises(layout, packing):
    data = PACKINGS[packing](LAYOUTS[layout])
    found = {type(one) for seed in range(40) for one in read(mutated(data, seed))}
    assert Unreadable in found and found <= {Located, Unreadable}


def test_lines_from_a_pipe_come_before_it_is_closed():
    reading, writing = os.pipe()
    first_arrived = threading.Event()

    def write():
        with os.fdopen(writing, "wb", buffering=0) as pipe:
            pipe.write(JSON_LINES * 50)
            if first_arrived.wait(30):
                pipe.write(A)

    threading.Thread(target=write).start()
    with os.fdopen(reading, "rb") as pipe:
        found = read_requests(pipe, "-")
        next(found)
        first_arrived.set()
        assert list(found)[-1].where == "-:151"
