from spanward_collector.commands.options import DEFAULT_DATA, By, Data, Reason, TraceId, hex_id, name_or_login
from spanward_collector.spool.folder import DataFolder


def abort(trace_id: TraceId, reason: Reason = "Stopped by hand.", by: By = None, data: Data = DEFAULT_DATA) -> None:
    """Stop a run by hand."""
    from spanward_collector.admin.client import ask_gateway

    ask_gateway(DataFolder(data), "abort", trace=hex_id(trace_id), by=name_or_login(by), reason=reason)
    print("Aborted. If the run goes on, the agent hears of it at its next checkpoint or call through the proxy.")


def lift(trace_id: TraceId, reason: Reason = "Lifted by hand.", by: By = None, data: Data = DEFAULT_DATA) -> None:
    """Let a stopped run go on, with its whole budget again."""
    from spanward_collector.admin.client import ask_gateway

    ask_gateway(DataFolder(data), "lift", trace=hex_id(trace_id), by=name_or_login(by), reason=reason)
    print("Lifted. The run has its whole budget again.")
