"""The errors of real clients, from real servers on loopback."""

import asyncio
import contextlib
import errno
import smtplib
import socket
import sqlite3
import threading
import time
import urllib.request
from email.utils import formatdate
from types import SimpleNamespace

import aiohttp
import grpc
import httpx
import pytest
import requests
import sqlalchemy

from spanward_guard import Retry
from spanward_guard.runtime import run_blocking
from spanward_guard.tools.failures import classify_error
from spanward_guard.tools.retry import Backoff
from tests.support.backend import GrpcBackend


def with_urllib(url, seconds):
    urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, b"", seconds)


def with_requests(url, seconds):
    with requests.Session() as session:
        session.trust_env = False
        session.post(url, timeout=seconds).raise_for_status()


def with_httpx(url, seconds):
    httpx.post(url, timeout=seconds, trust_env=False, verify=False).raise_for_status()


def with_aiohttp(url, seconds):
    async def post():
        async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(seconds), raise_for_status=True) as session:
            await session.post(url)

    asyncio.run(post())


each_client = pytest.mark.parametrize("post", [with_urllib, with_requests, with_httpx, with_aiohttp])


def classified(action, *arguments):
    try:
        action(*arguments)
    except Exception as error:
        return classify_error(error)
    pytest.fail("nothing was raised")


@pytest.fixture
def port():
    """Bound, so that it is nobody else's, and not listening yet."""
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        yield port


@pytest.fixture
def url(port):
    return f"http://127.0.0.1:{port.getsockname()[1]}/"


def answer_once(port, reply, *, greets=False):
    def serve():
        with port.accept()[0] as connection:
            greets or connection.recv(65536)
            connection.sendall(reply.encode())

    port.listen()
    threading.Thread(target=serve, daemon=True).start()


@each_client
def test_a_refused_connection_is_transient_and_a_time_out_ambiguous(post, port, url):
    assert classified(post, url, 30).kind == "transient"
    port.listen()
    assert classified(post, url, 0.1).kind == "ambiguous"


@each_client
def test_a_connection_that_is_dropped_is_ambiguous(post, port, url):
    answer_once(port, "")
    assert classified(post, url, 30).kind == "ambiguous"


@each_client
@pytest.mark.parametrize(
    ("status", "kind"), [(403, "genuine"), (404, "genuine"), (429, "ambiguous"), (502, "ambiguous")]
)
def test_statuses(post, port, url, status, kind):
    answer_once(port, f"HTTP/1.1 {status} No\r\nRetry-After: 7\r\nContent-Length: 0\r\n\r\n")
    failure = classified(post, url, 30)
    assert (failure.kind, failure.retry_after, failure.is_not_found) == (kind, 7, status == 404)


@pytest.mark.parametrize(
    ("value", "hours"),
    [(formatdate(time.time() + 7200, usegmt=True), 2), ("soon", 0), ("-9", 0)],
    ids=["date", "word", "negative"],
)
def test_retry_after_in_other_forms(port, url, value, hours):
    answer_once(port, f"HTTP/1.1 503 No\r\nRetry-After: {value}\r\nContent-Length: 0\r\n\r\n")
    assert round(classified(with_urllib, url, 30).retry_after / 3600) == hours


@pytest.mark.parametrize(
    ("code", "kind"), [("UNAVAILABLE", "ambiguous"), ("ABORTED", "transient"), ("PERMISSION_DENIED", "genuine")]
)
def test_grpc_codes(new_backend, code, kind):
    server = new_backend(GrpcBackend)
    server.answer = lambda context: context.abort(grpc.StatusCode[code], "no")
    with grpc.insecure_channel(server.endpoint.partition("//")[2], [("grpc.enable_http_proxy", 0)]) as channel:
        failure = classified(channel.unary_unary("/opentelemetry.proto.collector.trace.v1.TraceService/Export"), b"")
    assert (failure.kind, failure.rule) == (kind, f"grpc.{code}")


def test_a_busy_mail_server_is_transient(port):
    answer_once(port, "421 busy\r\n", greets=True)
    assert classified(smtplib.SMTP, *port.getsockname()).rule == "smtp.421"


def test_a_locked_database_is_transient_and_bad_sql_genuine(tmp_path):
    engine = sqlalchemy.create_engine(f"sqlite:///{tmp_path}/shop.db", connect_args={"timeout": 0})
    with contextlib.closing(sqlite3.connect(tmp_path / "shop.db")) as other, engine.connect() as connection:
        assert classified(connection.exec_driver_sql, "select * from nowhere").kind == "genuine"
        other.execute("begin exclusive")
        assert classified(connection.exec_driver_sql, "create table orders (id)").kind == "transient"


def test_a_time_out_is_seen_behind_a_tools_own_error_but_not_behind_its_callers():
    def tool():
        try:
            raise TimeoutError
        except TimeoutError:
            raise RuntimeError("could not charge") from None

    assert classified(tool).kind == "ambiguous"
    try:
        raise TimeoutError
    except TimeoutError:
        assert classified(int, "no number").kind == "genuine"


def test_a_tools_own_second_try_does_not_hide_the_time_out_of_its_first():
    def tool():
        try:
            raise TimeoutError
        except TimeoutError:
            raise ConnectionRefusedError  # noqa: B904

    assert classified(tool).kind == "ambiguous"


@pytest.mark.parametrize(
    "error",
    [
        type("NetworkTimeout", (Exception,), {})(),
        type("APIConnectionError", (Exception,), {})(),
        asyncio.IncompleteReadError(b"", 1),
        OSError(errno.EHOSTUNREACH, "no route to host"),
        ExceptionGroup("tasks", [PermissionError(), ExceptionGroup("inner", [TimeoutError()])]),
    ],
    ids=repr,
)
def test_a_time_out_or_a_lost_connection_of_any_library_is_ambiguous(error):
    assert classify_error(error).kind == "ambiguous"


def test_delays_double_with_jitter_up_to_a_ceiling_and_come_on_top_of_retry_after():
    delays = []

    async def sleep(seconds):
        delays.append(seconds)

    backoff = Backoff(Retry(attempts=6, seconds=1000, first_delay=1, longest_delay=8), SimpleNamespace(sleep=sleep))
    assert not run_blocking(backoff.wait(at_least=2000))
    while run_blocking(backoff.wait(at_least=100)):
        pass
    assert all(100 + most / 2 <= delay <= 100 + most for delay, most in zip(delays, [1, 2, 4, 8, 8], strict=True))
    assert len(set(delays)) == 5
