"""What is left of a span when its payloads are pruned."""

from pydantic import Field

from spanward_processors.base.matching import Patterns
from spanward_processors.base.settings import Settings


class MetadataSettings(Settings):
    keys: Patterns = Field((), description="More attribute keys whose values are metadata. `*` is a wildcard.")


KNOWN_KEYS = (
    # OpenTelemetry GenAI
    "gen_ai.operation.name", "gen_ai.system", "gen_ai.provider.name", "gen_ai.output.type",
    "gen_ai.request.model", "gen_ai.response.model", "gen_ai.response.id", "gen_ai.response.finish_reason*",
    "gen_ai.usage.*_tokens", "gen_ai.conversation.id", "gen_ai.data_source.id", "gen_ai.workflow.name",
    "gen_ai.agent.id", "gen_ai.agent.name", "gen_ai.agent.version",
    "gen_ai.tool.name", "gen_ai.tool.type", "gen_ai.tool.status", "gen_ai.tool.call.id",
    "gen_ai.evaluation.name", "gen_ai.evaluation.score.label",
    "gen_ai.guardian.name", "gen_ai.security.decision.type", "gen_ai.security.target.type", "mcp.method.name",
    # OpenInference
    "openinference.span.kind", "llm.model_name", "llm.provider", "llm.system", "llm.finish_reason",
    "llm.token_count.*", "embedding.model_name", "tool.name", "tool.id", "agent.name", "graph.node.id",
    # OpenLLMetry
    "traceloop.span.kind", "traceloop.entity.name", "traceloop.workflow.name", "llm.request.type",
    "gen_ai.task.name", "gen_ai.task.status", "gen_ai.completion.*.finish_reason",
    # Vercel AI
    "ai.operationId", "ai.model.id", "ai.model.provider", "ai.response.id", "ai.response.model",
    "ai.response.finishReason", "ai.toolCall.name", "ai.toolCall.id", "ai.telemetry.functionId",
    # Any span
    "error.type", "exception.type", "event.name", "session.id", "server.address", "url.scheme",
    "http.request.method", "http.method", "http.route", "network.protocol.*",
    "rpc.system*", "rpc.service", "rpc.method", "db.system*", "db.operation.name", "db.collection.name",
    "messaging.system", "messaging.operation.*", "code.function.name",
    # Resources
    "service.name", "service.namespace", "service.version", "service.instance.id", "deployment.environment*",
    "telemetry.sdk.*", "telemetry.distro.*", "process.runtime.name", "process.runtime.version",
    "host.name", "host.arch", "os.type", "container.id", "container.image.name", "faas.name",
    "cloud.provider", "cloud.platform", "cloud.region", "cloud.availability_zone",
    "k8s.cluster.name", "k8s.namespace.name", "k8s.deployment.name", "k8s.pod.name", "k8s.node.name",
    "openinference.project.name",
    # Spanward's own
    "spanward.restored", "spanward.payload_lost", "spanward.effect.*", "spanward.branch.*", "spanward.escalation.*",
    "spanward.screen.*", "spanward.identity.*", "spanward.state.*", "spanward.lock.*",
)  # fmt: skip

CONTENT_KEYS = (
    "gen_ai.*.messages", "gen_ai.prompt*", "gen_ai.completion*", "gen_ai.system_instructions", "gen_ai.task.*put",
    "gen_ai.tool.call.*", "gen_ai.tool.*put", "gen_ai.tool.arguments", "gen_ai.tool.result", "gen_ai.tool.de*",
    "input.*", "output.*", "metadata", "llm.*_messages.*", "llm.tools.*", "llm.invocation_parameters",
    "traceloop.entity.*", "ai.prompt*", "ai.response.text", "ai.response.object", "ai.toolCall.*",
    "tool_arguments", "tool_response", "gcp.vertex.agent.tool_*", "content", "message",
    "exception.message", "exception.stacktrace", "user.id", "enduser.id", "enduser.pseudo.id",
)  # fmt: skip
"""Payload even when the value is a number, unless the key is listed as metadata."""
