"""What `serve` and `worker` print when they are ready."""

import shlex
import sys
from pathlib import Path

from spanward_collector.commands.options import DEFAULT_DATA
from spanward_collector.config.policy import GatewayPolicy
from spanward_collector.net.listening import Addresses


def announce(name: str, data: Path, addresses: Addresses, policy: GatewayPolicy, sign_in_link: str) -> None:
    scheme = "https" if policy.access.tls else "http"
    lines = [
        ("OTLP/gRPC", f"{scheme}://{addresses.grpc}"),
        ("OTLP/HTTP", f"{scheme}://{addresses.http}"),
        ("admin", f"{scheme}://{addresses.admin}"),
        ("console", _way_in(data, sign_in_link)),
        ("policy", name),
    ]
    for destination in policy.workspaces.destinations():
        served = ", ".join(destination.route.workspaces)
        lines.append((served, destination.backend.address() if destination.backend else str(data / f"{served}.db")))
    lines += [("alerts", f"{webhook.name} ({webhook.format})") for webhook in policy.alerts.webhooks]
    width = max(len(label) for label, _ in lines)
    print("Spanward is ready.", *(f"  {label:{width}}  {value}" for label, value in lines), sep="\n")
    print("Point an agent here (a gRPC exporter takes the first address instead):")
    print(f"  export OTEL_EXPORTER_OTLP_ENDPOINT={scheme}://{addresses.http}", flush=True)


def _way_in(data: Path, link: str) -> str:
    """Only a terminal is shown the link, since other people may read a log."""
    address, _, secret = link.partition("?")
    if not secret or (sys.stdout and sys.stdout.isatty()):
        return link
    folder = [] if data == DEFAULT_DATA else ["--data", str(data)]
    return f"{address} (for a link that signs in, run: {shlex.join(['spanward', 'console', *folder])})"
