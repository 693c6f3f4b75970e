"""Where the SDKs of Langfuse and LangSmith send OTLP, and how they offer their key, which stands for a send token."""

from base64 import b64decode

from aiohttp import web

PROJECTS_PATH = "/api/public/projects"
"""Langfuse's `auth_check` asks for this, and raises unless it lists a project."""
PROJECTS = {
    "data": [
        {"id": "spanward", "name": "Spanward", "organization": {"id": "spanward", "name": "Spanward"}, "metadata": {}}
    ]
}


def langfuse_key(request: web.Request) -> str:
    """The secret key is the password of Basic authentication. The public key is ignored."""
    scheme, _, credentials = request.headers.get("Authorization", "").partition(" ")
    try:
        return b64decode(credentials).decode().partition(":")[2] if scheme.lower() == "basic" else ""
    except ValueError:
        return ""


def langsmith_key(request: web.Request) -> str:
    return request.headers.get("x-api-key", "")


TRACES_PATHS = {"/api/public/otel/v1/traces": langfuse_key, "/otel/v1/traces": langsmith_key}
