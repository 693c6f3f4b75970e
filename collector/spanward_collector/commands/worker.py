from typing import Annotated

import typer

from spanward_collector.commands import options
from spanward_collector.errors import UserError


def worker(
    policy: options.PolicyName = None,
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
    from spanward_collector.logs import start_logging

    start_logging()

    import asyncio
    from functools import partial

    from spanward_collector import server
    from spanward_collector.cluster.kafka.starting import open_worker
    from spanward_collector.commands.announcing import announce
    from spanward_collector.config.cluster import peer_url
    from spanward_collector.config.loading import find_policy
    from spanward_collector.net.listening import Address, Addresses
    from spanward_collector.spool.folder import DataFolder

    given = Address.parse("--grpc", grpc), Address.parse("--http", http), Address.parse("--admin", admin)
    addresses = Addresses(*given, allow_unauthenticated)
    if addresses.http.is_wildcard and not (advertise or receive_only):
        raise UserError(f"the other workers cannot reach this one at {addresses.http}: name its URL with --advertise")
    try:
        url = peer_url(advertise) if advertise else ""
    except ValueError as error:
        raise UserError(f"--advertise: {error}") from None
    on_ready = partial(announce, policy or "default", data)
    open_dispatcher = partial(open_worker, url=url, consumes=not receive_only)
    asyncio.run(server.serve(find_policy(policy), DataFolder(data.absolute()), addresses, on_ready, open_dispatcher))
