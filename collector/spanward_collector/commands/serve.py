import asyncio
import shlex
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from spanward_collector.commands import options
from spanward_collector.config.cluster import peer_url
from spanward_collector.config.loading import find_policy
from spanward_collector.config.policy import GatewayPolicy
from spanward_collector.config.proxy import Upstream, base_url_variable, upstream_name
from spanward_collector.errors import UserError
from spanward_collector.logs import start_logging
from spanward_collector.net.endpoints import base_url
from spanward_collector.net.listening import Address, Addresses
from spanward_collector.spool.folder import DataFolder

_Proxy = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME=URL", help="Pass /proxy/NAME on to a provider of models. Repeat it for several."),
]


def serve(
    policy: options.PolicyName = None,
    proxy: _Proxy = None,
    data: options.Data = options.DEFAULT_DATA,
    grpc: options.Grpc = options.DEFAULT_GRPC,
    http: options.Http = options.DEFAULT_HTTP,
    admin: options.Admin = options.DEFAULT_ADMIN,
    allow_unauthenticated: options.AllowUnauthenticated = False,
) -> None:
    """Run the gateway."""
    from spanward_collector.cluster.starting import open_gateway

    _run(policy, proxy or [], data, _addresses(grpc, http, admin, allow_unauthenticated), open_gateway)


def worker(
    policy: options.PolicyName = None,
    proxy: _Proxy = None,
    data: options.Data = options.DEFAULT_DATA,
    grpc: options.Grpc = options.DEFAULT_GRPC,
    http: options.Http = options.DEFAULT_HTTP,
    admin: options.Admin = options.DEFAULT_ADMIN,
    advertise: Annotated[
        str | None, typer.Option(metavar="URL", help="Where the other workers reach --http, if not at that address.")
    ] = None,
    receive_only: Annotated[
        bool, typer.Option("--receive-only", help="Take no partitions: only write to Kafka and pass on checkpoints.")
    ] = False,
    allow_unauthenticated: options.AllowUnauthenticated = False,
) -> None:
    """Run one of several gateways that share work through Kafka."""
    from spanward_collector.cluster.kafka.starting import open_worker

    addresses = _addresses(grpc, http, admin, allow_unauthenticated)
    if addresses.http.is_wildcard and not (advertise or receive_only):
        raise UserError(f"the other workers cannot reach this one at {addresses.http}: name its URL with --advertise")
    try:
        url = peer_url(advertise) if advertise else ""
    except ValueError as error:
        raise UserError(f"--advertise: {error}") from None
    _run(policy, proxy or [], data, addresses, partial(open_worker, url=url, consumes=not receive_only))


def _addresses(grpc: str, http: str, admin: str, allow_unauthenticated: bool) -> Addresses:
    given = Address.parse("--grpc", grpc), Address.parse("--http", http), Address.parse("--admin", admin)
    return Addresses(*given, allow_unauthenticated)


def _upstream(option: str) -> tuple[str, Upstream]:
    name, is_pair, url = option.partition("=")
    if not is_pair:
        raise UserError("--proxy must be NAME=URL, such as openai=https://api.openai.com/v1")
    try:
        return upstream_name(name), Upstream(upstream=base_url(url))
    except ValueError as error:
        raise UserError(f"--proxy: {error}") from None


def _run(
    policy: str | None, proxy: list[str], data: Path, addresses: Addresses, open_dispatcher: Callable[..., Any]
) -> None:
    upstreams = dict(map(_upstream, proxy))
    start_logging()  # before the server imports gRPC
    from spanward_collector import server

    on_ready, folder = partial(_announce, policy or "default", data), DataFolder(data.absolute())
    asyncio.run(server.serve(find_policy(policy), upstreams, folder, addresses, on_ready, open_dispatcher))


def _announce(name: str, data: Path, addresses: Addresses, policy: GatewayPolicy, sign_in_link: str) -> None:
    scheme = "https" if policy.access.tls else "http"
    lines = [
        ("OTLP/gRPC", f"{scheme}://{addresses.grpc}"),
        ("OTLP/HTTP", f"{scheme}://{addresses.http}"),
        ("admin", f"{scheme}://{addresses.admin}"),
        ("console", _console_address(data, sign_in_link)),
        ("policy", name),
    ]
    for destination in policy.workspaces.destinations():
        served = ", ".join(destination.route.workspaces)
        lines.append((served, destination.backend.address() if destination.backend else str(data / f"{served}.db")))
    lines += [("alerts", f"{webhook.name} ({webhook.format})") for webhook in policy.alerts.webhooks]
    lines += [(f"proxy/{name}", upstream.upstream) for name, upstream in policy.proxy.items()]
    width = max(len(label) for label, _ in lines)
    print("Spanward is ready.", *(f"  {label:{width}}  {value}" for label, value in lines), sep="\n")
    if policy.proxy:
        print("To trace and stop any agent, give it the proxy as its provider's base URL:")
    token = "/token=SEND_TOKEN" if policy.access.send_tokens else ""
    for name, upstream in policy.proxy.items():
        print(f"  export {base_url_variable(name, upstream)}={scheme}://{addresses.http}/proxy/{name}{token}")
    print("Point an agent's own spans here (a gRPC exporter takes the first address instead):")
    print(f"  export OTEL_EXPORTER_OTLP_ENDPOINT={scheme}://{addresses.http}", flush=True)


def _console_address(data: Path, link: str) -> str:
    """Only a terminal is shown the link, since other people may read a log."""
    address, _, secret = link.partition("?")
    if not secret or (sys.stdout and sys.stdout.isatty()):
        return link
    folder = [] if data == options.DEFAULT_DATA else ["--data", str(data)]
    return f"{address} (for a link that signs in, run: {shlex.join(['spanward', 'console', *folder])})"
