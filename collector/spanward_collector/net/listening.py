"""Addresses to listen on, and who may be let in there."""

import ipaddress
import os
import socket
from dataclasses import dataclass

from spanward_collector.errors import UserError
from spanward_collector.net.access import AccessSettings


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


@dataclass(frozen=True)
class Address:
    flag: str
    host: str
    port: int

    @classmethod
    def parse(cls, flag: str, text: str) -> "Address":
        host, _, port = text.rpartition(":")
        if not (port.isascii() and port.isdigit() and int(port) < 1 << 16) or "/" in host:
            raise UserError(f"{flag} must be HOST:PORT, such as 127.0.0.1:4318")
        return cls(flag, host.strip("[]") or "127.0.0.1", int(port))

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def is_loopback(self) -> bool:
        return is_loopback(self.host)

    @property
    def is_wildcard(self) -> bool:
        return self.host in ("0.0.0.0", "::")

    def bind(self) -> socket.socket:
        try:
            family = socket.AF_INET6 if ":" in self.host else socket.AF_INET
            return socket.create_server((self.host, self.port), family=family, backlog=1024)
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "no such host"
            raise UserError(f"cannot listen on {self}: {cause.lower()}; choose another with {self.flag}") from None


@dataclass(frozen=True)
class Addresses:
    grpc: Address
    http: Address
    admin: Address
    allow_unauthenticated: bool = False

    def check_access(self, access: AccessSettings) -> None:
        needs = [
            (self.grpc, access.knows_senders, "access.send_tokens or access.tls.client_ca_file"),
            (self.http, access.knows_senders, "access.send_tokens or access.tls.client_ca_file"),
            (self.admin, bool(access.admin_tokens), "access.admin_tokens"),
        ]
        for address, is_guarded, setting in needs:
            if not (address.is_loopback or is_guarded or self.allow_unauthenticated):
                raise UserError(
                    f"{address.flag} {address} is not loopback: set {setting}, or pass --allow-unauthenticated"
                )
