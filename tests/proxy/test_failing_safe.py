"""What reaches the upstream and the agent, and what becomes of a call when something else fails."""

import base64
import http.client
import json
import secrets
import socket
import ssl
import threading

import pytest

from tests.gateway.test_access import certificate
from tests.support.commands import spanward_here
from tests.support.gateway import Gateway, eventually
from tests.support.provider import APIS, CHAT, MESSAGES, RESPONSES, Provider, Turn, looking_up
from tests.support.proxied import KEY, Agent, ask
from tests.support.spans import attributes_of, model, new_trace, request

TASK = {"model": "gpt-4o", "messages": [{"role": "user", "content": "Hello."}]}


def pausing(gate, at=1):
    return lambda number: number != at or gate.wait(30)


@pytest.mark.parametrize("api", APIS)
def test_a_stream_arrives_unchanged_and_at_once(proxied, api):
    gate = threading.Event()
    proxied.provider.script = lambda *_: Turn(between=pausing(gate), headers={"X-Request-Id": "r-1"})
    agent = Agent(proxied.base, api, stream=True, stream_options={"include_usage": True})
    first = (reply := agent.send()).readline()
    gate.set()
    assert (first + reply.read(), reply.getheader("X-Request-Id")) == (proxied.provider.sent[0], "r-1")
    assert json.loads(proxied.provider.heard[0].body)["stream_options"] == {"include_usage": True}


@pytest.mark.parametrize("options", [b"", b'"stream_options": null, ', b'"stream_options": {"other": 1}, '])
def test_usage_that_the_client_did_not_ask_for_is_left_out(proxied, options):
    body = b'{"seed": 123456789012345678901234567890, "stream": true, %b"messages": []}\n' % options
    got = ask(proxied.base + CHAT, body).read()
    *events, usage, done, _ = proxied.provider.sent[0].split(b"\n\n")
    assert b"usage" in usage and got == b"\n\n".join([*events, done, b""])
    heard = json.loads(proxied.provider.heard[0].body)
    assert heard.pop("stream_options").pop("include_usage") and heard["seed"] == json.loads(body)["seed"]


def test_a_server_that_refuses_the_option_for_usage_is_asked_without_it(proxied):
    refusal = Turn(status=422, body=b'{"detail": "extra field: stream_options"}')
    proxied.provider.script = lambda number, asked: refusal if "stream_options" in asked else looking_up(number)
    assert Agent(proxied.base, stream=True).run() == 8
    assert proxied.wait_for("spanward.summary")[0]["spanward.breaker.blind"] == ["tokens"]


@pytest.mark.parametrize("status", [302, 400, 401, 429, 500])
@pytest.mark.parametrize("stream", [False, True])
def test_the_upstreams_errors_and_redirects_go_to_the_agent_and_its_key_goes_nowhere(proxied, status, stream):
    body = json.dumps({"error": {"message": f"Something about {KEY}."}}).encode()
    headers = {"Retry-After": "7", "Location": proxied.provider.url + "/elsewhere"}
    proxied.provider.script = lambda *_: Turn(status=status, body=body, headers=headers)
    reply = Agent(proxied.base, stream=stream).send()
    assert (reply.status, reply.read(), len(proxied.provider.heard)) == (status, body, 1)
    assert {name: reply.getheader(name) for name in headers} == headers
    assert proxied.wait_for("chat")[0]["error.type"] == str(status) and KEY not in proxied.backend


def test_a_key_in_the_query_or_in_any_header_is_cut_out_of_an_error(proxied):
    first, second = secrets.token_hex(6) + "%2Bz", secrets.token_hex(7)
    said = f"No route for {first} ({first.replace('%2B', '+')}) of {second} in 2024-10-21."
    proxied.provider.script = lambda *_: Turn(status=404, body=said.encode())
    ask(f"{proxied.base}{CHAT}?api-version=2024-10-21&key={first}", TASK, {"Ocp-Apim-Subscription-Key": second}).read()
    proxied.wait_for("chat")
    assert proxied.spans("chat")[0].status.message == "No route for <API_KEY> (<API_KEY>) of <API_KEY> in 2024-10-21."


def test_inline_media_of_each_api_become_markers(proxied):
    data = base64.b64encode(b"\x89PNG\r\n\x1a\n" + secrets.token_bytes(3000)).decode()
    proxied.provider.script, url = lambda *_: Turn(), f"data:image/png;base64,{data}"
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": data}}
    for api, part in (
        (CHAT, {"type": "image_url", "image_url": {"url": url}}),
        (RESPONSES, {"type": "input_image", "image_url": url}),
        (MESSAGES, image),
        (MESSAGES, {"type": "tool_result", "tool_use_id": "1", "content": [image]}),
    ):
        assert Agent(proxied.base, api, [part]).run() == 1
    assert all("<MEDIA image/png 4kB>" in one["gen_ai.input.messages"] for one in proxied.wait_for("chat", 4))
    assert data[100:150] not in proxied.backend


def test_names_may_follow_a_part_of_the_upstreams_path(proxied):
    proxied.provider.script = lambda *_: Turn()
    ask(
        f"{proxied.gateway.http}/proxy/models/v1/service={proxied.service}/token=abc/responses", {"input": "Hi."}
    ).read()
    ask(f"{proxied.base}/v1/responses/resp_YQ==", None, method="GET").read()
    assert [one.path for one in proxied.provider.heard] == ["/v1/responses", "/v1/responses/resp_YQ=="]
    assert proxied.wait_for("chat")


def test_a_body_may_come_in_chunks_after_an_expectation_and_a_head_has_none(proxied):
    proxied.provider.script, body = lambda *_: Turn(), json.dumps(TASK).encode()
    assert ask(proxied.base + CHAT, iter([body[:9], body[9:]]), {"Expect": "100-continue"}).status == 200
    assert proxied.provider.heard[0].body == body and "Expect" not in proxied.provider.heard[0].headers
    assert proxied.wait_for("chat")[0]["gen_ai.usage.input_tokens"] == 90
    reply = ask(proxied.base + "/v1/models", None, method="HEAD")
    assert (reply.status, reply.getheader("Content-Length"), reply.read()) == (200, "12", b"")


def test_an_upstream_is_reached_over_tls_only_if_it_is_trusted(new_proxied, cleanup, tmp_path):
    files, context = certificate(tmp_path, "provider"), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*files)
    cleanup.callback((provider := Provider(context)).close)
    unknown = {"upstream": provider.url}
    proxied = new_proxied({"proxy": {"models": unknown | {"tls": {"ca_file": str(files[0])}}, "unknown": unknown}})
    assert (agent := Agent(f"{proxied.gateway.http}/proxy/unknown")).run() == 0 and not provider.heard
    assert agent.refusal["status"] == 502 and "certificate" in agent.refusal["message"]
    assert Agent(proxied.base, stream=True).run() == 8


def test_hop_by_hop_headers_cookies_and_the_proxys_own_headers_stop_at_the_proxy(proxied):
    passed = {"Connection": "X-Hop", "X-Hop": "1", "Proxy-Authenticate": "Basic", "Set-Cookie": "who=first"}
    proxied.provider.script = lambda *_: Turn(headers=passed)
    kept = {
        "Connection": "close, X-Hop",
        "X-Hop": "1",
        "Proxy-Authorization": "x",
        "TE": "trailers",
        "X-Spanward-User": "u",
    }
    for _ in range(2):
        reply = ask(proxied.base + CHAT, TASK, kept | {"Anthropic-Beta": "b"})
    assert [name for name in passed if reply.getheader(name) == passed[name]] == ["Set-Cookie"]
    heard = proxied.provider.heard[1].headers
    assert sorted(heard) == [
        "Accept-Encoding",
        "Anthropic-Beta",
        "Authorization",
        "Content-Length",
        "Content-Type",
        "Host",
    ]
    assert heard["Host"] == proxied.provider.url.partition("//")[2]


@pytest.mark.parametrize(
    ("path", "headers", "status"),
    [
        ("/models/../v1/models", {}, 400),
        ("/models/v1/%2e%2E/admin", {}, 400),
        ("/models/v1/..%2fadmin", {}, 400),
        ("/models/v1/%252e%252e/admin", {}, 400),
        ("/models/v1/..;/admin", {}, 400),
        ("/models/v1\\..\\admin", {}, 400),
        ("/models/servise=shop/v1/models", {}, 400),
        ("/unlisted/v1/models", {}, 404),
        ("/models@example.org/v1/models", {}, 404),
        ("/models/v1/models", {"Origin": "https://example.org"}, 403),
        ("/models/v1/models", {"Origin": "null"}, 403),
        ("/models/v1/models", {"Sec-Fetch-Site": "cross-site"}, 403),
        ("/models/v1/models", {"Host": "example.org:4318"}, 403),
        ("/models/v1/responses", {"Upgrade": "websocket"}, 426),
    ],
)
def test_what_must_not_reach_the_upstream_does_not(proxied, path, headers, status):
    reply = ask(f"{proxied.gateway.http}/proxy{path}", None, headers, "GET")
    assert (reply.status, json.load(reply)["error"]["type"]) == (status, "spanward_proxy_error")
    assert not proxied.provider.heard


@pytest.mark.parametrize(("method", "path"), [("GET", "/v1/models?a=%2F+b"), ("POST", "/v1/messages/count_tokens")])
def test_other_paths_pass_and_count_nothing(proxied, method, path):
    before = proxied.gateway.metric("proxy_requests_total", outcome="passed")
    body = json.dumps(TASK).encode() if method == "POST" else b""
    assert ask(proxied.base + path, body or None, {"Sec-Fetch-Mode": "cors"}, method).read() == b'{"data": []}'
    assert [(one.method, one.path, one.body) for one in proxied.provider.heard] == [(method, path, body)]
    assert proxied.gateway.metric("proxy_requests_total", outcome="passed") == before + 1


@pytest.mark.parametrize(
    ("body", "headers", "reply"),
    [
        (b"not JSON", {}, None),
        (b'{"prompt": "no messages"}', {}, None),
        (b"\x0b\x01", {"Content-Encoding": "br"}, None),
        (json.dumps(TASK | {"more": "x" * (3 << 20)}).encode(), {}, None),
        (json.dumps(TASK).encode(), {}, b"<html>Welcome</html>"),
        (json.dumps(TASK).encode(), {}, b" " * (3 << 20)),
    ],
    ids=["text", "other shape", "brotli", "large", "html reply", "large reply"],
)
def test_a_body_that_cannot_be_read_passes_and_is_counted_as_unread(proxied, body, headers, reply):
    before = proxied.gateway.metric("proxy_requests_total", outcome="unread")
    proxied.provider.script = lambda *_: Turn(body=reply)
    assert ask(proxied.base + CHAT, body, headers).read() == proxied.provider.sent[0]
    assert proxied.provider.heard[0].body == body
    eventually(lambda: proxied.gateway.metric("proxy_requests_total", outcome="unread") == before + 1)


def test_half_an_emoji_in_the_history_is_no_way_round_the_budget(proxied):
    agent = Agent(proxied.base, task="Cut here \ud83d, and a path C:\\ud800.", stream=True, stream_options={})
    assert agent.run() == 8


@pytest.mark.parametrize("api", APIS)
def test_a_client_that_hangs_up_stops_the_upstream_and_pays_for_the_turn(proxied, api):
    gate, text = threading.Event(), "word " * 200

    def between(number):
        """Once the agent has gone, the proxy learns of it at a write, and this server at a later one."""
        return number < 2 or (gate.wait(30) and (number < 4 or not threading.Event().wait(0.1)))

    proxied.provider.script = lambda *_: Turn(tuple(("lookup", {"text": text}) for _ in range(20)), between=between)
    with Agent(proxied.base, api, task=text, stream=True).send() as reply:
        reply.readline()
    gate.set()
    (summary,) = proxied.wait_for("chat")
    assert summary["spanward.proxy.usage_estimated"] and "error.type" not in summary
    assert summary["gen_ai.usage.input_tokens"] == (90 if api == MESSAGES else 251)
    eventually(lambda: proxied.provider.hang_ups == 1)


def test_an_upstream_that_breaks_off_does_so_for_the_agent_too(proxied):
    proxied.provider.script = lambda *_: Turn(between=lambda number: number < 2)
    with pytest.raises(http.client.IncompleteRead):
        Agent(proxied.base, stream=True).send().read()
    assert proxied.wait_for("chat")[0]["error.type"] == "upstream_cut_off"


def test_an_error_in_a_stream_fails_the_span(proxied):
    error = b'event: error\ndata: {"type": "error", "error": {"type": "overloaded_error", "message": "Busy"}}\n\n'
    proxied.provider.script = lambda *_: Turn(body=error)
    assert Agent(proxied.base, MESSAGES, stream=True).send().read() == error
    (summary,) = proxied.wait_for("spanward.summary")
    assert (summary["spanward.run.turns"], summary["spanward.reasons"][0]) == (0, "error")


def test_a_slow_upstream_gives_504_and_a_dead_one_502_and_neither_costs_a_turn(new_proxied):
    proxied, gate = new_proxied(upstream={"timeout": "1s"}), threading.Event()
    agent = Agent(proxied.base, MESSAGES)
    assert agent.run(2) == 2
    proxied.provider.script = lambda *_: gate.wait(30)
    assert agent.run() == 0 and agent.refusal["status"] == 504
    gate.set()
    proxied.provider.script = looking_up
    assert agent.run() == 6
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        upstream = {"upstream": f"http://127.0.0.1:{unused.getsockname()[1]}", "timeout": "500ms"}
        proxied.gateway.set_policy({"proxy": {"models": upstream}})
        eventually(lambda: "reloaded" in proxied.gateway.log)
        assert agent.say("Again.").run() == 0 and agent.refusal["status"] == 502
        unused.listen()  # and reads nothing, so that a large request is never all sent
        assert agent.say("x" * 10_000_000).run() == 0 and agent.refusal["status"] == 504


def test_a_full_spool_and_a_dead_backend_fail_no_call_and_free_no_run(new_proxied):
    proxied = new_proxied({"limits": {"disk": "200kB"}})
    proxied.backend.go_down()
    filler = lambda: model(new_trace(), 2, attributes={"filler": secrets.token_hex(100_000)})  # noqa: E731
    eventually(lambda: not proxied.gateway.checkpoint((span := filler()).trace_id, "none", span)["spans_stored"])
    assert proxied.gateway.post("/v1/traces", request(filler()).SerializeToString())[0] == 503
    proxied.provider.script = lambda number, _: looking_up(number, tokens=20_000)
    assert Agent(proxied.base).run() == 3
    assert proxied.gateway.metric("proxy_gaps_total", gap="unstored") >= 3


def test_a_shutdown_lets_a_stream_finish(new_proxied):
    proxied, gate = new_proxied(kind=Gateway), threading.Event()
    proxied.provider.script = lambda *_: Turn(between=pausing(gate))
    first = (reply := Agent(proxied.base, MESSAGES, stream=True).send()).readline()
    proxied.gateway.process.terminate()
    eventually(lambda: "waiting for 1 model calls" in proxied.gateway.log)
    assert (late := Agent(proxied.base).send()).status == 503 and late.getheader("Retry-After")
    gate.set()
    assert first + reply.read() == proxied.provider.sent[0]
    assert proxied.gateway.process.wait(60) == 0
    assert attributes_of(proxied.spans("spanward.summary")[0])["spanward.run.turns"] == 1


def test_a_token_for_sending_is_needed_and_goes_no_further(new_proxied):
    token = secrets.token_urlsafe(24)
    proxied = new_proxied({"access": {"send_tokens": [token]}})
    for wrong in ("", "/token=", f"/token={token}x", f"/{token}"):
        assert Agent(proxied.base + wrong).send().status == 401
    assert ask(f"{proxied.gateway.http}/proxy/unlisted{CHAT}", TASK).status == 401
    assert Agent(proxied.base, headers={"Authorization": f"Bearer {token}"}).send().status == 401
    assert Agent(f"{proxied.base}/token={token}/", headers={"Referer": token}).run() == 8
    assert Agent(proxied.base, headers={"X-Spanward-Token": token}).run(1) == 1
    proxied.wait_for("spanward.summary")
    assert all(token not in f"{one.path} {one.headers}" for one in proxied.provider.heard)
    assert token not in proxied.gateway.log and token not in proxied.backend
    assert "/proxy/models/token=SEND_TOKEN" in proxied.gateway.log


def test_the_command_line_is_enough_and_outlasts_a_reload(serve, proxied):
    url = proxied.provider.url
    on_azure = ["--proxy", f"a={url}/azure", "--proxy", f"b={url}/azure/anthropic"]
    gateway = serve(arguments=["--proxy", f"openai={url}/v1/", "--proxy", f"Anthropic={url}", *on_azure])
    assert f"export AZURE_OPENAI_ENDPOINT={gateway.http}/proxy/a\n" in gateway.log
    assert f"export ANTHROPIC_BASE_URL={gateway.http}/proxy/b\n" in gateway.log
    assert f"export OPENAI_BASE_URL={gateway.http}/proxy/openai\n" in gateway.log
    assert f"export ANTHROPIC_BASE_URL={gateway.http}/proxy/anthropic\n" in gateway.log
    gateway.set_policy({"budgets": [{"turns": 3}]})
    eventually(lambda: "reloaded" in gateway.log)
    assert Agent(f"{gateway.http}/proxy/anthropic", MESSAGES).run() == 3


@pytest.mark.parametrize("option", ["openai", "a/b=http://127.0.0.1:1", "openai=ftp://127.0.0.1", "a=http://u:p@h"])
def test_a_wrong_option_is_named(option):
    assert "--proxy" in spanward_here("serve", "--proxy", option, check=False).stderr
