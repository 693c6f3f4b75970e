"""The gateway's log: one line an event, and never a payload or a secret."""

import logging
import os

from spanward_collector.errors import describe_safely


class _SafeFormatter(logging.Formatter):
    """The message of an exception that a library logs can quote a request, headers and all."""

    def format(self, record: logging.LogRecord) -> str:
        line = f"{self.formatTime(record, '%Y-%m-%d %H:%M:%S')} {record.levelname.lower()} {record.getMessage()}"
        error = record.exc_info and record.exc_info[1]
        if not error:
            return line
        is_bad_http = type(error).__module__ == "aiohttp.http_exceptions"
        return f"{line}: {type(error).__name__ if is_bad_http else describe_safely(error)}"


def start_logging() -> None:
    """Call this before gRPC is imported, which reads its variables then."""
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
    handler = logging.StreamHandler()
    handler.setFormatter(_SafeFormatter())
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    logging.getLogger("spanward_collector").setLevel(logging.INFO)
