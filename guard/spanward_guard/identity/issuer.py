"""The authorization server: whose a token is, and the exchange of one token for another.

A library's error holds the request, and so the tokens. None is ever chained to what is raised here.
"""

import ipaddress
import json
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, get_args
from urllib.parse import urlsplit

import requests
from authlib.integrations.requests_client import OAuth2Session, OAuthError
from joserfc import jwt
from joserfc.errors import InvalidKeyIdError, JoseError
from joserfc.jws import JWSRegistry
from joserfc.util import urlsafe_b64decode

from spanward_guard.errors import IdentityError
from spanward_guard.identity.keys import SigningKeys

Flow = Literal["entra", "rfc8693"]
Claims = dict[str, Any]

_ALGORITHMS = [f"{family}{bits}" for family in ("RS", "PS", "ES") for bits in (256, 384, 512)]
_ACCESS_TOKEN = "urn:ietf:params:oauth:token-type:access_token"
_BEARER_TOKEN = re.compile(r"[\w.~+/-]{16,}=*", re.ASCII)
_ERROR_CODE = re.compile(r"[a-z_]{1,40}")
_CLOCK_SKEW_SECONDS = 60
_UNSTATED_LIFETIME_SECONDS = 300


class Exchanged(NamedTuple):
    token: str
    seconds: float


@dataclass(frozen=True, kw_only=True)
class Settings:
    flow: Flow
    issuer: str
    audience: str
    token_url: str
    keys_url: str
    client_id: str
    client_secret: str | None = field(repr=False)
    client_assertion: Callable[[], str] | None
    allow_opaque: bool
    timeout_seconds: float

    def __post_init__(self) -> None:
        mistakes = {
            "flow must be 'entra' or 'rfc8693'": self.flow not in get_args(Flow),
            "issuer, audience and client_id must not be empty": not (self.issuer and self.audience and self.client_id),
            "token_url must be https, or on loopback": not _is_secure(self.token_url),
            "keys_url must be https, or on loopback": not _is_secure(self.keys_url),
            "give one of client_secret and client_assertion": bool(self.client_secret) == bool(self.client_assertion),
            "timeout_seconds must be above zero": self.timeout_seconds <= 0,
        }
        if found := [mistake for mistake, applies in mistakes.items() if applies]:
            raise ValueError("; ".join(found))


class Issuer:
    def __init__(self, settings: Settings) -> None:
        self.name, self._settings = settings.issuer, settings
        self._keys = SigningKeys(settings.keys_url, settings.timeout_seconds)

    def verify(self, token: str) -> str:
        """The user of a token that was issued for this service."""
        wanted = {"iss": {"value": self._settings.issuer}, "aud": {"value": self._settings.audience}, "exp": {}}
        options: Any = {name: {"essential": True} | option for name, option in wanted.items()}
        try:
            claims = self._signed_claims(token)
            jwt.JWTClaimsRegistry(leeway=_CLOCK_SKEW_SECONDS, **options).validate(claims)
        except (JoseError, ValueError, TypeError, RecursionError) as error:
            why = f"{getattr(error, 'error', 'malformed')} {getattr(error, 'claim', '')}".strip()
        else:
            return self._user_in(claims)
        raise IdentityError(f"the user's token is not valid: {why}")

    def exchange(self, user: str, token: str, scope: str, audience: str | None) -> Exchanged:
        reply = self._ask(self._grant(token) | {"scope": scope or None, "audience": audience})
        issued, seconds = reply.get("access_token"), reply.get("expires_in", _UNSTATED_LIFETIME_SECONDS)
        is_bearer = str(reply.get("token_type")).lower() == "bearer"
        if not (is_bearer and isinstance(issued, str) and _BEARER_TOKEN.fullmatch(issued)):
            raise IdentityError("the token exchange failed: the reply has no bearer token")
        # It is for another API, whose signature need not be checkable here. It came straight from the issuer.
        if claims := _unverified_claims(issued):
            if self._user_in(claims) != user:
                raise IdentityError("the token exchange gave a token that is not this user's")
        elif not self._settings.allow_opaque:
            raise IdentityError("the token exchange gave a token whose user cannot be read; see allow_opaque")
        return Exchanged(issued, float(seconds) if re.fullmatch(r"\d+(\.\d+)?", str(seconds)) else 0)

    def _grant(self, token: str) -> dict[str, Any]:
        if self._settings.flow == "entra":
            grant = "urn:ietf:params:oauth:grant-type:jwt-bearer"
            return {"grant_type": grant, "assertion": token, "requested_token_use": "on_behalf_of"}
        grant = "urn:ietf:params:oauth:grant-type:token-exchange"
        return {"grant_type": grant, "subject_token": token, "subject_token_type": _ACCESS_TOKEN}

    def _ask(self, form: dict[str, Any]) -> dict[str, Any]:
        settings, challenge = self._settings, None
        method = "client_secret_post" if settings.flow == "entra" else "client_secret_basic"
        if settings.client_assertion:
            kind, method = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer", "none"
            form |= {"client_assertion_type": kind, "client_assertion": settings.client_assertion()}
        replies: list[requests.Response] = []
        try:
            with OAuth2Session(settings.client_id, settings.client_secret, method) as session:
                session.hooks["response"].append(lambda reply, **_: replies.append(reply))
                limits: dict[str, Any] = {"timeout": settings.timeout_seconds, "allow_redirects": False}
                return dict(session.fetch_token(settings.token_url, **form, **limits))
        except OAuthError as error:  # its description may quote the token
            why = error.error if _ERROR_CODE.fullmatch(str(error.error)) else "refused"
            refusal = replies[-1].json()
            why, challenge = " ".join([str(why), *_entra_codes(refusal)]), refusal.get("claims")
        except (requests.RequestException, ValueError, TypeError) as error:
            why = f"HTTP {replies[-1].status_code} with no token" if replies else type(error).__name__
        raise IdentityError(f"the token exchange failed: {why}", challenge if isinstance(challenge, str) else None)

    def _user_in(self, claims: Claims) -> str:
        """Entra gives each application its own `sub` for a user, and `scp` only to the tokens of users."""
        if self._settings.flow == "entra":
            parts, is_service = [claims.get("tid"), claims.get("oid")], not claims.get("scp")
        else:
            clients = (self._settings.client_id, *(claims.get(name) for name in ("client_id", "azp", "cid")))
            parts, is_service = [claims.get("sub")], claims.get("sub") in clients
        if is_service or not all(part and isinstance(part, str) for part in parts):
            raise IdentityError("the token is a service's, or names no user")
        return "/".join(map(str, parts))

    def _signed_claims(self, token: str) -> Claims:
        registry = JWSRegistry(algorithms=_ALGORITHMS, strict_check_header=False)
        with suppress(InvalidKeyIdError):  # the issuer may have a new key
            return jwt.decode(token, self._keys.current(), registry=registry).claims
        return jwt.decode(token, self._keys.latest(), registry=registry).claims


def _unverified_claims(token: str) -> Claims | None:
    with suppress(ValueError):
        _, payload, _ = token.split(".")
        if isinstance(claims := json.loads(urlsafe_b64decode(payload.encode())), dict):
            return claims
    return None


def _entra_codes(refusal: Claims) -> list[str]:
    codes = refusal.get("error_codes")
    return [f"AADSTS{code}" for code in codes if isinstance(code, int)] if isinstance(codes, list) else []


def _is_secure(url: str) -> bool:
    parts = urlsplit(url)
    with suppress(ValueError):
        if parts.scheme == "http":
            return parts.hostname == "localhost" or ipaddress.ip_address(parts.hostname or "").is_loopback
    return parts.scheme == "https" and bool(parts.hostname)
