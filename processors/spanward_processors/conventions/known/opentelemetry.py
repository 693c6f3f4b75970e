"""OpenTelemetry's general conventions, for any span and its resource."""

from spanward_processors.conventions.convention import Convention

CONVENTION = Convention.model_validate({
    "rank": 50,
    "fields": {
        "service": "service.name",
        "conversation": "session.id",
        "user": ["user.id", "enduser.id"],
        "event": "event.name",
        "host": "server.address",
        "url": ["url.full", "http.url"],
        "http_status": ["http.response.status_code", "http.status_code"],
        "error_type": ["error.type", "exception.type"],
        "error_message": ["exception.message", "error.message"],
    },
    "metadata": [
        "url.scheme", "http.request.method", "http.method", "http.route", "network.protocol.*",
        "rpc.system*", "rpc.service", "rpc.method", "db.system*", "db.operation.name", "db.collection.name",
        "messaging.system", "messaging.operation.*", "code.function.name",
        "service.namespace", "service.version", "service.instance.id", "deployment.environment*",
        "telemetry.sdk.*", "telemetry.distro.*", "process.runtime.name", "process.runtime.version",
        "host.name", "host.arch", "os.type", "container.id", "container.image.name", "faas.name",
        "cloud.provider", "cloud.platform", "cloud.region", "cloud.availability_zone",
        "k8s.cluster.name", "k8s.namespace.name", "k8s.deployment.name", "k8s.pod.name", "k8s.node.name",
    ],
    "payload": ["exception.stacktrace", "enduser.pseudo.id"],
})  # fmt: skip
