from spanward_collector.commands import options


def serve(
    policy: options.PolicyName = None,
    data: options.Data = options.DEFAULT_DATA,
    grpc: options.Grpc = options.DEFAULT_GRPC,
    http: options.Http = options.DEFAULT_HTTP,
    admin: options.Admin = options.DEFAULT_ADMIN,
    allow_unauthenticated: options.AllowUnauthenticated = False,
) -> None:
    """Run the gateway."""
    from spanward_collector.logs import start_logging

    start_logging()

    import asyncio
    from functools import partial

    from spanward_collector import server
    from spanward_collector.commands.announcing import announce
    from spanward_collector.config.loading import find_policy
    from spanward_collector.net.listening import Address, Addresses
    from spanward_collector.spool.folder import DataFolder

    given = Address.parse("--grpc", grpc), Address.parse("--http", http), Address.parse("--admin", admin)
    addresses, on_ready = Addresses(*given, allow_unauthenticated), partial(announce, policy or "default", data)
    asyncio.run(server.serve(find_policy(policy), DataFolder(data.absolute()), addresses, on_ready))
