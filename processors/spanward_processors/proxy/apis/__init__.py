"""The APIs that the proxy reads, each known by its path."""

import re

from spanward_processors.proxy.api import Api
from spanward_processors.proxy.apis.chat import ChatCompletions
from spanward_processors.proxy.apis.messages import Messages
from spanward_processors.proxy.apis.responses import Responses

CHAT, RESPONSES, MESSAGES = ChatCompletions(), Responses(), Messages()
_PATHS = {
    re.compile(r"/chat/completions\Z"): CHAT,
    re.compile(r"/responses\Z"): RESPONSES,
    re.compile(r"(\A|/v1)/messages\Z"): MESSAGES,
}


def api_at(path: str) -> Api | None:
    """Servers differ in how strictly they read a path, so any spelling counts."""
    tidy = re.sub("/+", "/", path.lower()).rstrip("/")
    return next((api for pattern, api in _PATHS.items() if pattern.search(tidy)), None)
