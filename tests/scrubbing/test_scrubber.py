"""Whole requests: what the walk reaches, repeated values, counts and limits."""

import itertools
import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from google.protobuf.message import Message
from opentelemetry.proto.common.v1.common_pb2 import KeyValue

from spanward_processors.otlp.lazy import lazy_request
from spanward_processors.otlp.signals import REQUEST_TYPES, Signal
from spanward_processors.scrubbing.rules import OVERFLOW
from spanward_processors.scrubbing.scrubber import MOST_KNOWN_VALUES, NOT_REMEMBERED, Scrubber
from spanward_processors.scrubbing.settings import ScrubSettings
from tests.recordings import PERSONAL, recordings
from tests.scrubbing.support import (
    CARD,
    MAIL,
    SECRET,
    WORDS,
    attributes_in,
    request_of,
    scrub,
    scrub_attributes,
    scrubber,
)

NAMED = [{"path": "$..fullName"}]


def routes_to_text(descriptor, above=()):
    """Every way through the schema to a field that holds text."""
    for field in descriptor.fields:
        if field.type == field.TYPE_STRING or field.name == "bytes_value":
            yield (*above, field)
        elif field.message_type and above.count(field) == 0:
            yield from routes_to_text(field.message_type, (*above, field))


def plant(message: Message, route) -> None:
    *steps, last = route
    for field in steps:
        message = getattr(message, field.name).add() if field.is_repeated else getattr(message, field.name)
    if last.is_repeated:
        getattr(message, last.name).append(MAIL)
    else:
        setattr(message, last.name, MAIL if last.type == last.TYPE_STRING else b"\xff\0" + MAIL.encode())


@pytest.mark.parametrize("request_type", REQUEST_TYPES.values())
def test_every_text_field_of_the_schema_is_reached(request_type):
    for route in routes_to_text(request_type.DESCRIPTOR):
        plant(request := request_type(), route)
        scrubber().scrub([request], {})
        serialized = request.SerializeToString()
        assert b"<EMAIL_ADDRESS" in serialized and b"okafor" not in serialized, [field.name for field in route]


def test_unknown_fields_are_dropped():
    request = request_of({"a": 1})
    clean = request.SerializeToString()
    request.resource_spans[0].scope_spans[0].spans[0].MergeFromString(b"\xfa\x07\x03ann")
    scrubber().scrub([request], {})
    assert request.SerializeToString() == clean


def test_values_of_every_type():
    before = {"n": int(CARD), "d": float(CARD), "app.ssn": 536904312, "x-api-key": [SECRET], "secret": True}
    after = {"n": "<CREDIT_CARD>", "d": "<CREDIT_CARD>", "app.ssn": "<US_SSN>", "x-api-key": "<API_KEY>"}
    assert scrub_attributes(before) == before | after


def test_metadata_stays():
    metadata = {
        "gen_ai.request.model": "gpt-4o-2024-08-06",
        "gen_ai.tool.name": "reset_password",
        "gen_ai.response.id": "chatcmpl-9f82d970aB3xYz",
        "gen_ai.usage.input_tokens": 123456,
        "gen_ai.server.time_to_first_token": 123456,
        "llm.token_count.prompt": 123456,
        "session.id": "d983bedf-b814-4ed8-98c0-070bcb860786",
        "spanward.breaker.observed": int(CARD),
    }
    assert scrub_attributes(metadata) == metadata


def test_the_value_of_a_sensitive_option_goes_from_a_processs_arguments():
    before = {"process.command_args": ["agent", "--api-key", SECRET, "--token", "--model", "large"]}
    after = {"process.command_args": ["agent", "--api-key", "<API_KEY>", "--token", "--model", "large"]}
    assert scrub_attributes(before) == after


def test_a_schema_stays_when_it_is_an_otlp_map():
    schema = {"properties": {"password": {"type": "string", "description": "At least eight letters"}}}
    assert scrub(schema) == schema


def test_keys_of_a_map_stay_distinct():
    people = {MAIL: 1, "bo@example.org": 2}
    for after in (scrub(people), json.loads(scrub(json.dumps(people))), scrub_attributes(people)):
        assert list(after.values()) == [1, 2] and "@" not in str(after)


def test_a_removed_value_goes_from_earlier_requests_and_later_calls():
    earlier = request_of({"prompt": "Write to ANN LEE.", "link": "/a?q=Ann%20Lee"})
    source = request_of({"result": '{"fullName": "Ann Lee"}'})
    first = scrubber(paths=NAMED).scrub([earlier, source], {})
    assert attributes_in(earlier) == [{"prompt": "Write to <REDACTED>.", "link": "/a?q=<REDACTED>"}]
    assert first.learned == {"Ann Lee": "<REDACTED>"}
    assert first.removals == [{("REDACTED", "repeated"): 2}, {("REDACTED", "$..fullName"): 1}]

    later = request_of({"a": "Ann Lee", "result": '{"fullName": "Ann Lee"}'})
    assert scrubber(paths=NAMED).scrub([later], first.learned).learned == {}
    assert attributes_in(later)[0]["a"] == "<REDACTED>"


def test_another_trace_is_not_affected():
    assert scrub_attributes({"a": "ann-4410", "fullName": "ann-4410"}, paths=NAMED)["a"] == "<REDACTED>"
    assert scrub("ann-4410", paths=NAMED) == "ann-4410"
    assert scrub_attributes({"a": "ann-4410", "fullName": "ann-4410"}, paths=NAMED)["a"] == "<REDACTED>"


@pytest.mark.parametrize("value", ["Ann", "unknown", "------"])
def test_short_and_common_values_are_not_hunted(value):
    assert scrub_attributes({"a": value, "fullName": value}, paths=NAMED)["a"] == value


def test_a_repeat_goes_whole_even_if_a_detector_finds_part_of_it():
    value = f"Ann Lee ({MAIL})"
    assert scrub_attributes({"a": f"To {value}", "fullName": value}, paths=NAMED)["a"] == "To <REDACTED>"


def test_what_is_remembered_is_bounded_but_all_of_it_goes_from_this_call():
    names = [f"person-{number:05}" for number in range(MOST_KNOWN_VALUES + 5)]
    request = request_of({"a": json.dumps([{"fullName": name} for name in names]), "b": " ".join(names)})
    scrubbed = scrubber(paths=NAMED).scrub([request], {})
    assert len(scrubbed.learned.keys() - {OVERFLOW}) == MOST_KNOWN_VALUES
    assert scrubbed.removals[0][NOT_REMEMBERED] == 5
    assert "person-" not in str(request)


def removals_of(value, using):
    request = request_of({"a": value})
    removals = using.scrub([request], {}).removals[0]
    return attributes_in(request)[0]["a"], removals


def test_limits_fail_closed():
    limited = scrubber(max_size=1000, max_depth=2, paths=[{"path": "$.a.b"}])
    assert removals_of("x" * 1001, limited) == ("<UNSCRUBBED_TOO_LARGE>", {("UNSCRUBBED_TOO_LARGE", "max_size"): 1})
    too_deep = ("<UNSCRUBBED_TOO_DEEP>", {("UNSCRUBBED_TOO_DEEP", "max_depth"): 1})
    assert removals_of("[" * 500, limited) == too_deep
    assert removals_of(json.dumps([json.dumps([json.dumps([json.dumps(["x"])])])]), limited) == too_deep


def test_a_slow_text_fails_closed_and_is_tried_again():
    ticks = itertools.chain([0, 100], itertools.repeat(100))
    slow = Scrubber(ScrubSettings(), b"key", ticks.__next__, WORDS)
    text = f"{MAIL} {'word ' * 50}" * 50
    assert scrub(text, slow) == "<UNSCRUBBED_TOO_SLOW>"
    assert scrub(text, slow) == text.replace(MAIL, "<EMAIL_ADDRESS>")


def test_names_come_from_the_finder_and_its_failure_fails_closed():
    def find(text):
        if "boom" in text:
            raise RuntimeError(text)
        return [(at, at + 3, "PERSON")] if (at := text.find("Ann")) >= 0 else []

    naming = Scrubber(ScrubSettings(), b"key", lambda: 0.0, WORDS, find)
    before = {"a": '{"Ann": "see Ann", "b": "{\\"c\\": \\"Ann\\"}"}', "gen_ai.agent.name": "Ann", "b": "boom boom"}
    assert scrub_attributes(before, naming) == before | {
        "a": '{"Ann": "see <PERSON>", "b": "{\\"c\\": \\"<PERSON>\\"}"}',
        "b": "<UNSCRUBBED_ERROR>",
    }


def test_threads_share_a_scrubber():
    texts = [f"{number} " * 500 + MAIL for number in range(200)]
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(scrub, texts)) == [text.replace(MAIL, "<EMAIL_ADDRESS>") for text in texts]


def test_recorded_runs_lose_their_personal_data_and_keep_the_rest():
    for recording in (one for one in recordings() if one.scenario == "one_tool_error"):
        requests = recording.requests()
        scrubber().scrub(requests, {})
        serialized = b"".join(request.SerializeToString() for request in requests)
        assert [value for value in PERSONAL if value.encode() in serialized] == [], recording
        assert b"1766640000123" in serialized and b"UNSCRUBBED" not in serialized
        assert not any(scrubber().scrub(requests, {}).removals)


def test_a_filter_that_searches_the_whole_document_again_runs_out_of_time():
    settings = ScrubSettings.model_validate({"paths": [{"path": "$..[?$..a]"}]})
    slow = Scrubber(settings, b"key", itertools.count().__next__, WORDS)
    assert scrub(str(list(range(2000))), slow) == "<UNSCRUBBED_TOO_SLOW>"


def test_what_parsing_an_attribute_hides_does_not_get_through():
    attribute = KeyValue(key="note", value={"string_value": "hello"}).SerializeToString()
    overwritten, unknown = KeyValue(key=MAIL).SerializeToString(), b"\x7a%c%b" % (len(MAIL), MAIL.encode())
    request = lazy_request(Signal.TRACES, request_of({}).SerializeToString())
    request.resource_spans[0].resource.attributes.extend([overwritten + attribute, attribute + unknown])
    for _ in range(2):  # the second time from memory
        [serialized], _ = scrubber().scrub_serialized([(Signal.TRACES, request.SerializeToString())], {})
        assert serialized.count(attribute) == 2 and MAIL.encode() not in serialized


def test_a_repeated_attribute_is_counted_and_teaches_every_time():
    attributes = {"input.value": f'{{"password": "{SECRET}", "to": "{MAIL}"}}'}
    first, second = (scrubber().scrub([request_of(attributes, attributes)], {}) for _ in range(2))
    assert first == second
    assert first.learned == {SECRET: "<PASSWORD>"} and list(first.removals[0].values()) == [2, 2]
