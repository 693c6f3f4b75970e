"""Who may send, who may administer, and the key to the spool."""

import hmac
from typing import Annotated, Self

from pydantic import AfterValidator, Field, SecretStr, model_validator

from spanward_collector.net.tls import PolicyPath, ServerTls
from spanward_processors.base.settings import OneOrMore, Settings


def as_token(token: SecretStr) -> SecretStr:
    text = token.get_secret_value().strip()
    if not (text and text.isascii() and text.isprintable()):
        raise ValueError("a token is one line of ASCII, and not empty")
    return SecretStr(text)


Tokens = Annotated[tuple[Annotated[SecretStr, AfterValidator(as_token)], ...], OneOrMore]


class AccessSettings(Settings):
    send_tokens: Tokens = Field((), description="Bearer tokens for OTLP and checkpoints. Any one will do.")
    admin_tokens: Tokens = Field(
        (),
        description="Bearer tokens for the console, its API and `/metrics`. With none, the console takes "
        "`admin.token` from the data folder, and `/metrics` is open.",
    )
    tls: ServerTls | None = Field(None, description="TLS for all three ports. A change takes a restart.")
    spool_key_file: PolicyPath | None = Field(
        None,
        description="The spool's key, if `SPANWARD_SPOOL_KEY` is not set. The default is `spool.key` in the data "
        "folder.",
    )

    @model_validator(mode="after")
    def _roles_are_apart(self) -> Self:
        if set(self.send_tokens) & set(self.admin_tokens):
            raise ValueError("a token for sending must not also be an admin token")
        return self

    @property
    def knows_senders(self) -> bool:
        return bool(self.send_tokens or (self.tls and self.tls.client_ca_file))


def is_admitted(tokens: tuple[SecretStr, ...], authorization: str) -> bool:
    scheme, _, offered = authorization.partition(" ")
    given = offered.strip().encode(errors="replace")
    return not tokens or (
        scheme.lower() == "bearer"
        and any(hmac.compare_digest(token.get_secret_value().encode(), given) for token in tokens)
    )
