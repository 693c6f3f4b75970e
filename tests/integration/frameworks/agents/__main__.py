"""An agent process, in its framework's environment: `python -m tests.integration.frameworks.agents NAME GATEWAY`."""

import asyncio
import contextlib
import importlib
import json
import sys
import traceback
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from opentelemetry import context, propagate, trace
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator

from spanward_guard import Aborted, Guard
from tests.integration.frameworks.agents.job import Job


def refuse_other_hosts(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo"):
        address = arguments[1] if event == "socket.connect" else arguments
        if address[0] not in ("127.0.0.1", b"127.0.0.1"):
            raise PermissionError(f"These tests stay on loopback: {address}")


class NotedTraceIds(RandomIdGenerator):
    """Without `guard.run` it is the framework that starts the trace."""

    latest = 0

    def generate_trace_id(self):
        self.latest = super().generate_trace_id()
        return self.latest


sys.addaudithook(refuse_other_hosts)
name, gateway = sys.argv[1:]
trace_ids = NotedTraceIds()
provider = TracerProvider(resource=Resource.create({"service.name": name}), id_generator=trace_ids)
trace.set_tracer_provider(provider)
guard = Guard(gateway, on_unavailable="abort", timeout_seconds=60)  # a busy machine is not to skip a checkpoint
guard.instrument(provider)
framework = importlib.import_module(f"{__package__}.{name}")


async def play(job):
    try:
        async with guard.run("answer a customer") if job.in_run else contextlib.nullcontext():
            return {"answer": await getattr(framework, job.shape)(job, guard)}
    except Aborted as abort:
        return {"aborted": abort.rule}
    except Exception:
        return {"error": traceback.format_exc()}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        job = Job(**json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        context.attach(propagate.extract(self.headers))
        outcome = asyncio.run(play(job))
        provider.force_flush()
        self.send_response(200)
        self.end_headers()
        details = {"trace_id": trace.format_trace_id(trace_ids.latest), "tool_runs": len(job.tool_runs)}
        self.wfile.write(json.dumps(outcome | details).encode())

    def log_message(self, *_):
        pass


server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
print(f"http://127.0.0.1:{server.server_port}", flush=True)
sys.stdout = sys.stderr
server.serve_forever()
