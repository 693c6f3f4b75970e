"""Certificates, for listening and for connecting."""

import ssl
from pathlib import Path
from typing import Annotated, Self

from pydantic import AfterValidator, Field, ValidationInfo, model_validator

from spanward_processors.base.settings import Settings


def _beside_policy(path: Path, info: ValidationInfo) -> Path:
    try:
        return Path((info.context or {}).get("folder", ""), path.expanduser()).absolute()
    except RuntimeError:
        raise ValueError(f"there is no home folder for {path.parts[0]}") from None


def _readable(path: Path) -> Path:
    try:
        path.open("rb").close()
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from None
    return path


PolicyPath = Annotated[Path, AfterValidator(_beside_policy)]
PemFile = Annotated[PolicyPath, AfterValidator(_readable)]


class _Tls(Settings):
    def context(self) -> ssl.SSLContext:
        raise NotImplementedError

    @model_validator(mode="after")
    def _loads(self) -> Self:
        try:
            self.context()
        except ssl.SSLError as error:
            cause = "the key is not the certificate's" if error.reason == "KEY_VALUES_MISMATCH" else error.reason
            raise ValueError(f"expected PEM files, the key without a password ({cause or 'not readable'})") from None
        return self


class ServerTls(_Tls):
    cert_file: PemFile = Field(description="The certificate and its chain.")
    key_file: PemFile = Field(description="The certificate's private key.")
    client_ca_file: PemFile | None = Field(None, description="Senders must show a certificate signed by this.")

    def context(self, *, verify_clients: bool = True) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self.cert_file, self.key_file, password="")
        if self.client_ca_file and verify_clients:
            context.load_verify_locations(self.client_ca_file)
            context.verify_mode = ssl.CERT_REQUIRED
        return context


class ClientTls(_Tls):
    ca_file: PemFile | None = Field(None, description="The authorities to trust instead of the usual ones.")
    cert_file: PemFile | None = Field(None, description="The gateway's own certificate, for mutual TLS.")
    key_file: PemFile | None = Field(None, description="The certificate's private key.")

    def context(self) -> ssl.SSLContext:
        if bool(self.cert_file) != bool(self.key_file):
            raise ValueError("cert_file and key_file go together")
        context = ssl.create_default_context(cafile=self.ca_file)
        if self.cert_file:
            context.load_cert_chain(self.cert_file, self.key_file, password="")
        return context


def pem(path: Path | None) -> bytes | None:
    return path.read_bytes() if path else None
