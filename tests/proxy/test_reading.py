"""The readers of requests and replies, on any way of cutting a stream and on any shape of JSON."""

import asyncio
import copy
import json
import random
import threading
from contextlib import suppress

import pytest

from spanward_collector.proxy.call import aside
from spanward_processors.conventions.messages import read_messages
from spanward_processors.proxy import linking
from spanward_processors.proxy.apis import api_at
from spanward_processors.proxy.bodies import UnreadableError, parse_request
from spanward_processors.proxy.events import EventSplitter, data_of
from spanward_processors.proxy.requests import all_messages, read_request
from spanward_processors.proxy.spans import MOST_BYTES, Exchange, SpanMaker
from tests.support.provider import APIS, CHAT, RESPONSES, Turn, reply_of
from tests.support.proxied import Agent
from tests.support.spans import attributes_of

CALLS = Turn((("lookup", {"order": "Ødegård 😀"}), ("weather", {})))
ODD = [None, True, -1, 2**63, 1.5, "", "x", [], [[]], [None], {}, {"type": []}, {"type": "text", "text": 1}]


def made_up(prefix):
    return f"{prefix}_0123456789abcdef"


def events_in(pieces):
    return [json.loads(data) for data in map(data_of, pieces) if data != b"[DONE]"]


def streamed(path, events):
    stream = api_at(path).stream()
    for event in events:
        stream.add(event)
    return stream


def spoiled(value, chance):
    """With one value somewhere inside replaced."""
    if not (isinstance(value, dict | list) and value) or chance.random() < 0.15:
        return copy.deepcopy(chance.choice(ODD))
    key = chance.choice(list(value) if isinstance(value, dict) else range(len(value)))
    value[key] = spoiled(value[key], chance)
    return value


def spans_of(path, body, reply, largest=1 << 20):
    api, names = api_at(path), linking.Names("shop")
    request = read_request(api, body)
    linking.claims_of(request, names)
    link, _ = linking.next_link(request, None, None, names, 1000)
    linking.puts_of(request, reply, link, names, 1001, by_id=True)
    maker, exchange = (
        SpanMaker(link, names, None, largest),
        Exchange("", "", "", *all_messages(api, body), reply, 200, True),
    )
    return [*maker.tool_spans(request.answered + request.results, link), maker.model_span(exchange, 1001)]


@pytest.mark.parametrize("path", APIS)
@pytest.mark.parametrize("turn", [CALLS, Turn(text="Grüße\n\n😀")])
@pytest.mark.parametrize("newline", [b"\n", b"\r\n", b"\r"])
def test_a_stream_reads_as_the_whole_reply_however_it_is_cut(path, turn, newline):
    ids = iter(range(100))
    (whole,) = reply_of(path, {"model": "m"}, turn, lambda prefix: f"{prefix}_{next(ids)}")
    ids, asked = iter(range(100)), {"model": "m", "stream": True, "stream_options": {"include_usage": True}}
    data = b"\xef\xbb\xbf" + b": hello\n\n".join(reply_of(path, asked, turn, lambda prefix: f"{prefix}_{next(ids)}"))
    data, due = data.replace(b"\n", newline), api_at(path).read_reply(json.loads(whole))
    for seed in range(20):
        cuts, splitter = sorted(random.Random(seed).sample(range(len(data)), seed * 10)), EventSplitter()
        events = [
            one for start, end in zip([0, *cuts], [*cuts, None], strict=True) for one in splitter.feed(data[start:end])
        ]
        assert b"".join(events) == data
        stream = streamed(path, events_in(filter(data_of, events)))
        assert stream.is_complete and api_at(path).read_reply(stream.whole()) == due
    assert due.tokens["input_tokens"] == 90 and len(due.calls) == len(turn.calls)


def test_parallel_calls_that_all_have_the_index_0_stay_apart():
    calls = [{"index": 0, "id": name, "function": {"name": "lookup", "arguments": "{}"}} for name in "ab"]
    stream = streamed(CHAT, [{"choices": [{"delta": {"tool_calls": [call]}}]} for call in calls])
    assert [(call.call_id, call.value) for call in api_at(CHAT).read_reply(stream.whole()).calls] == [
        ("a", "{}"),
        ("b", "{}"),
    ]


@pytest.mark.parametrize("path", APIS)
def test_no_shape_of_json_breaks_a_reader(path):
    agent = Agent("", path)
    agent._take(json.loads(reply_of(path, {}, CALLS, made_up)[0]))
    asked = {"model": "m", "input" if path == RESPONSES else "messages": agent.say("Sum up.").history, "stop": ["x"]}
    events, read = events_in(reply_of(path, {"stream": True}, CALLS, made_up)), 0
    for seed in range(1500):
        chance = random.Random(seed)
        body, sent = (spoiled(copy.deepcopy(one), chance) for one in (asked, events))
        with suppress(UnreadableError):
            stream = streamed(path, [one for one in sent if isinstance(one, dict)] if isinstance(sent, list) else [])
            read += bool(
                spans_of(
                    path,
                    parse_request(json.dumps(body).encode(), api_at(path).history_key),
                    api_at(path).read_reply(stream.whole()),
                )
            )
    assert read > 1000


def test_a_history_too_long_for_a_span_loses_its_oldest_messages():
    body = {"messages": [{"role": "user", "content": f"{number:0100}"} for number in range(100)]}
    (span,) = spans_of(CHAT, body, api_at(CHAT).read_reply({"choices": []}), largest=10_000)
    kept = json.loads(attributes_of(span)["gen_ai.input.messages"])
    assert span.ByteSize() < 10_000 and int(kept[-1]["parts"][0]["content"]) == 99
    assert attributes_of(span)["spanward.proxy.messages_left_out"] == 100 - len(kept)


def test_the_spans_of_a_large_request_stay_within_the_bound_on_a_checkpoint():
    results = [{"role": "tool", "tool_call_id": str(number), "content": "x" * 500_000} for number in range(24)]
    *tools, call = spans_of(CHAT, {"messages": results}, api_at(CHAT).read_reply({"choices": []}), largest=1 << 30)
    assert len(tools) == 24 and sum(one.ByteSize() for one in tools) < MOST_BYTES
    assert call.ByteSize() < MOST_BYTES / 2


@pytest.mark.parametrize(
    ("path", "is_read"),
    [
        ("/V1//Chat/Completions/", True),
        ("/messages", True),
        ("/v1/threads/t/messages", False),
        ("/v1/responses/r", False),
    ],
)
def test_an_api_is_known_by_its_path(path, is_read):
    assert bool(api_at(path)) == is_read


@pytest.mark.parametrize(("parts", "is_aside"), [(10, False), (50_000, True)])
def test_a_small_request_that_is_slow_to_read_is_read_in_a_thread(parts, is_aside):
    def read():
        read_messages({"role": "user", "content": [{}] * parts}, "")
        return threading.current_thread()

    assert (asyncio.run(aside(3 * parts, read)) is not threading.current_thread()) == is_aside
