"""The `cluster` section of a policy."""

import hmac
import math
from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, SecretStr, model_validator

from spanward_collector.net.tls import ClientTls
from spanward_processors.base.settings import Duration, Settings

_SHORTEST_SECRET = 32


def peer_url(text: str) -> str:
    try:
        url = urlsplit(text.strip())
        is_whole = url.scheme in ("http", "https") and url.hostname and url.port
    except ValueError:
        is_whole = False
    if not is_whole or url.path.strip("/") or url.query or url.username:
        raise ValueError("expected the URL of an OTLP/HTTP port, such as http://gateway-0:4318")
    return f"{url.scheme}://{url.netloc}"


def _is_long_enough(secret: SecretStr) -> SecretStr:
    if len(text := secret.get_secret_value().strip()) < _SHORTEST_SECRET:
        raise ValueError(f"expected at least {_SHORTEST_SECRET} characters, as from `openssl rand -hex 32`")
    return SecretStr(text)


Secret = Annotated[SecretStr, AfterValidator(_is_long_enough)]


def key_for(secret: SecretStr, use: str) -> bytes:
    return hmac.digest(secret.get_secret_value().encode(), use.encode(), "sha256")


class ClusterSettings(Settings):
    secret: Secret = Field(
        description="At least 32 characters, the same on every member. Members admit each other by it, and derive"
        " from it the scrubber's hash key and the key of Kafka's state topic. A change takes a restart."
    )
    peers: dict[str, Annotated[str, AfterValidator(peer_url)]] = Field(
        {},
        description="Every gateway, this one included, by name, with the URL of its OTLP/HTTP port. Workers take "
        "no list.",
    )
    name: str = Field("", description="Which of `peers` this gateway is.")
    timeout: Duration = Field(
        2,
        gt=0,
        lt=math.inf,
        description="How long a checkpoint waits for the owner of its trace before it is answered with 503.",
    )
    tls: ClientTls | None = Field(
        None, description="Certificates for reaching the other members. A change takes a restart."
    )

    @model_validator(mode="after")
    def _is_among_peers(self) -> Self:
        if self.peers and self.name not in self.peers:
            raise ValueError(f"name must say which of the peers this gateway is: {', '.join(self.peers)}")
        return self

    def key_for(self, use: str) -> bytes:
        return key_for(self.secret, use)
