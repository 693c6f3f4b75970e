"""The `proxy` section of a policy."""

import math
import re
from typing import Annotated

from pydantic import AfterValidator, Field

from spanward_collector.net.endpoints import base_url
from spanward_collector.net.tls import ClientTls
from spanward_processors.base.settings import Duration, Settings


def upstream_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}", name):
        raise ValueError("expected a name of letters, digits, dots and dashes, such as openai")
    return name.lower()


class Upstream(Settings):
    upstream: Annotated[str, AfterValidator(base_url)] = Field(
        description="The base URL that the agent would use without the proxy."
    )
    timeout: Duration = Field(
        600,
        gt=0,
        lt=math.inf,
        description="How long the upstream may be silent, and how long a stopping gateway waits for its calls.",
    )
    tls: ClientTls | None = Field(None, description="Certificates for reaching it.")


Upstreams = dict[Annotated[str, AfterValidator(upstream_name)], Upstream]


def base_url_variable(name: str, upstream: Upstream) -> str:
    """The one that the provider's SDKs read. Azure also serves Anthropic's API."""
    variables, said = {"anthropic": "ANTHROPIC_BASE_URL", "azure": "AZURE_OPENAI_ENDPOINT"}, name + upstream.upstream
    return next((variable for word, variable in variables.items() if word in said), "OPENAI_BASE_URL")
