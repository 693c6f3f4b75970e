"""The real SDKs, set up by environment variables alone."""

import secrets

import pytest

from tests.integration.vendors.environment import sdks
from tests.support.gateway import ForkedGateway, eventually

LOOPBACK_ONLY = """
import sys
def refuse_other_hosts(event, arguments):
    if event == "socket.getaddrinfo" and arguments[0] != "127.0.0.1":
        raise PermissionError(arguments[0])
sys.addaudithook(refuse_other_hosts)
"""
PROGRAMS = {
    "langfuse": """
from langfuse import get_client, observe
assert get_client().auth_check()
observe(name="answer")(lambda picture: "a cat")("data:image/png;base64,iVBORw0KGgo=")  # its upload gets 404
get_client().flush()
""",
    "langsmith": """
from langsmith import Client, traceable
from opentelemetry import trace
traceable(name="answer", client=(client := Client()))(lambda question: "a cat")("What is it?")
client.flush()
trace.get_tracer_provider().force_flush()
""",
    "mlflow": """
import mlflow
mlflow.trace(name="answer")(lambda question: "a cat")("What is it?")
""",
}


def variables(url, token):
    return {
        "langfuse": {"LANGFUSE_BASE_URL": url, "LANGFUSE_PUBLIC_KEY": "any", "LANGFUSE_SECRET_KEY": token},
        "langsmith": {
            "LANGSMITH_ENDPOINT": url,
            "LANGSMITH_API_KEY": token,
            "LANGSMITH_TRACING": "true",
            "LANGCHAIN_TRACING_V2": "true",  # the environment has it off, which would win
            "LANGSMITH_TRACING_MODE": "otel",
        },
        "mlflow": {
            "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": f"{url}/v1/traces",
            "OTEL_EXPORTER_OTLP_PROTOCOL": "http/protobuf",
            "OTEL_EXPORTER_OTLP_HEADERS": f"authorization=Bearer%20{token}",
            "MLFLOW_DISABLE_TELEMETRY": "true",
            "MLFLOW_TRACKING_URI": url,  # without one, mlflow-tracing alone fails to start
        },
    }


@pytest.mark.parametrize("needs_token", [False, True])
@pytest.mark.parametrize("sdk", PROGRAMS)
def test_its_spans_arrive(sdk, needs_token, tmp_path, new_backend):
    token, cold, environment = secrets.token_hex(), new_backend(), sdks()
    policy = {"workspaces": {"cold": cold.workspace()}, "access": {"send_tokens": [token] if needs_token else []}}
    with ForkedGateway(tmp_path, policy) as gateway:
        given = environment.variables | variables(gateway.http, token)[sdk]
        environment.run("-c", LOOPBACK_ONLY + PROGRAMS[sdk], env=given, cwd=tmp_path)
        eventually(lambda: cold.spans(name="answer"))
