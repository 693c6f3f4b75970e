"""Stand-ins for an OTLP backend, on loopback."""

import gzip
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import grpc

from spanward_collector.otlp.protocol import GRPC_SERVICES
from spanward_processors.otlp.signals import REQUEST_TYPES, Signal
from tests.support.spans import Received


class Backend(Received):
    """OTLP/HTTP. `answer(body)` may return a status, or a status, headers and a body, to refuse a request."""

    protocol = "http/protobuf"

    def __init__(self, tls=None):
        super().__init__()
        self.answer = lambda body: None
        self.headers = []
        self._server = _Server(("127.0.0.1", 0), partial(_Handler, self))
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.endpoint = f"{'https' if tls else 'http'}://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def go_down(self):
        self.answer = lambda body: 503

    def come_back(self):
        self.answer = lambda body: None

    def keep(self, signal, body):
        self.requests.append(REQUEST_TYPES[signal].FromString(body))

    def workspace(self, **otlp):
        """A policy's section for a workspace that sends here."""
        return {"otlp": {"endpoint": self.endpoint, "protocol": self.protocol} | otlp}

    def close(self):
        self._server.shutdown()
        self._server.server_close()


class _Server(ThreadingHTTPServer):
    def handle_error(self, *_):
        """A gateway that is killed hangs up."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def __init__(self, backend, *arguments):
        self.backend = backend
        super().__init__(*arguments)

    def do_POST(self):
        length = int(self.headers["Content-Length"])
        if len(body := self.rfile.read(length)) < length:
            return
        body = gzip.decompress(body) if self.headers["Content-Encoding"] == "gzip" else body
        self.backend.headers.append(self.headers)
        answer = self.backend.answer(body) or 200
        status, headers, reply = answer if isinstance(answer, tuple) else (answer, {}, b"")
        if status == 200:
            self.backend.keep(Signal(self.path.rpartition("/")[2]), body)
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(reply)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(reply)

    def log_message(self, *_):
        pass


class GrpcBackend(Backend):
    """`answer(context)` may abort the call."""

    protocol = "grpc"

    def __init__(self, credentials=None, largest=4 << 20):
        Received.__init__(self)
        self.answer = lambda context: None
        self.headers = []
        self._server = grpc.server(ThreadPoolExecutor(2), options=[("grpc.max_receive_message_length", largest)])
        for signal, service in GRPC_SERVICES.items():
            handler = grpc.unary_unary_rpc_method_handler(partial(self._export, signal))
            self._server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(service, {"Export": handler})])
        if credentials:
            self.endpoint = f"https://127.0.0.1:{self._server.add_secure_port('127.0.0.1:0', credentials)}"
        else:
            self.endpoint = f"http://127.0.0.1:{self._server.add_insecure_port('127.0.0.1:0')}"
        self._server.start()

    def _export(self, signal, body, context):
        self.headers.append(dict(context.invocation_metadata()))
        self.answer(context)
        self.keep(signal, body)
        return b""

    def close(self):
        self._server.stop(0)
