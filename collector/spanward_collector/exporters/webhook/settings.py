"""The `alerts` section of a policy, and the destinations that follow from it."""

import base64
import math
import re
from dataclasses import dataclass
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, ByteSize, Field, SecretStr, field_validator, model_validator

from spanward_collector.exporters.batching import BatchLimit
from spanward_collector.exporters.settings import Destination, WorkspaceSettings
from spanward_collector.exporters.webhook.alert import Severity
from spanward_collector.net.tls import ClientTls
from spanward_processors.base.settings import Duration, OneOrMore, Settings
from spanward_processors.export.pending import Route

PREFIX = "alerts/"
"""Of a webhook's name as a destination."""

_URL = re.compile(r"https?://[\w.~:/?#\[\]@!$&'()*+,;=%-]+", re.ASCII)
_TIMEOUT_SECONDS = 15
_KEY_BYTES = range(24, 65)
# Only rejected messages pile up, since alerts are counted and not queued while a webhook is down.
_BACKLOG = WorkspaceSettings(max_backlog=ByteSize(64 << 20), on_full="drop_oldest")


def _checked_url(given: str) -> str:
    try:
        parts = urlsplit(url := given.strip())
        if _URL.fullmatch(url) and parts.hostname and parts.hostname.encode("idna") and parts.port != 0:
            return url
    except ValueError:
        pass
    raise ValueError("expected a URL that starts with http:// or https://, in ASCII and with no spaces")


def _base_url(given: str) -> str:
    url = _checked_url(given)
    if "@" in urlsplit(url).netloc or "?" in url or "#" in url:
        raise ValueError("expected a base URL, with no credentials, query or fragment")
    return url.rstrip("/")


def signing_key(secret: SecretStr) -> bytes:
    text = secret.get_secret_value().strip().removeprefix("whsec_")
    try:
        key = base64.b64decode(text + "=" * (-len(text) % 4), validate=True)
    except ValueError:
        key = b""
    if len(key) not in _KEY_BYTES:
        raise ValueError("expected whsec_ and 24 to 64 bytes in base64, as from: echo whsec_$(openssl rand -base64 32)")
    return key


BaseUrl = Annotated[str, AfterValidator(_base_url)]


class Webhook(Settings):
    name: str = Field("webhook", description="The webhook's name in logs and metrics.")
    url: SecretStr = Field(description="Where messages are posted.")
    format: Literal["json", "slack", "teams"] = Field("json", description="The format of each message.")
    secret: Annotated[tuple[SecretStr, ...], OneOrMore] = Field(
        (),
        description="The signing secret, which `json` requires: `whsec_` and 24 to 64 bytes in base64. List two "
        "to rotate.",
    )
    min_severity: Severity = Field("low", description="The webhook gets no alert below this severity.")
    tls: ClientTls | None = Field(None, description="Certificates for a private authority, or mutual TLS.")

    @field_validator("name")
    @classmethod
    def _is_word(cls, name: str) -> str:
        if not re.fullmatch(r"[\w.-]{1,64}", name):
            raise ValueError("expected up to 64 letters, digits, dots, dashes and underscores")
        return name

    @field_validator("url")
    @classmethod
    def _is_url(cls, url: SecretStr) -> SecretStr:
        return SecretStr(_checked_url(url.get_secret_value()))

    @field_validator("secret")
    @classmethod
    def _are_keys(cls, secrets: tuple[SecretStr, ...]) -> tuple[SecretStr, ...]:
        for secret in secrets:
            signing_key(secret)
        return secrets

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if self.format == "json" and not self.secret:
            raise ValueError("a json webhook needs a secret to sign with; or set format to slack or teams")
        if self.tls and not self.url.get_secret_value().startswith("https:"):
            raise ValueError("tls is set, so the url must start with https://")
        return self


class AlertSettings(Settings):
    webhooks: Annotated[tuple[Webhook, ...], OneOrMore] = Field((), description="The webhooks that get alerts.")
    cool_down: Duration = Field(300, lt=math.inf, description="The least time between two messages of one group.")
    console_url: BaseUrl = Field(
        "http://127.0.0.1:4319",
        description="The console's address, as people reach it, for the links in alerts. The default follows "
        "`--admin`.",
    )
    docs_url: BaseUrl | None = Field(
        None,
        description="Where the manual is, if not in the console. Its pages must be served by name, as "
        "`URL/alerts`, without folders or `.md`.",
    )

    @field_validator("webhooks")
    @classmethod
    def _are_distinct(cls, webhooks: tuple[Webhook, ...]) -> tuple[Webhook, ...]:
        if len({webhook.name for webhook in webhooks}) < len(webhooks):
            raise ValueError("each webhook needs a name of its own")
        return webhooks

    def destinations(self) -> list["WebhookDestination"]:
        return [
            WebhookDestination(Route(PREFIX + webhook.name, {}, is_for_alerts=True), _BACKLOG, None, webhook, self)
            for webhook in self.webhooks
        ]


@dataclass(frozen=True)
class WebhookDestination(Destination):
    webhook: Webhook
    alerts: AlertSettings

    @property
    def is_local(self) -> bool:
        return False

    def batch_limit(self) -> BatchLimit:
        """One message at a time."""
        return BatchLimit(0, _TIMEOUT_SECONDS)
