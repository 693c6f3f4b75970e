"""The files that the manual shows load. The Collector's and Prometheus's are in tests/integration/test_manual.py."""

import datetime
import json
import re

from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from spanward_collector.config.loading import load_policy
from spanward_collector.config.policy import GatewayPolicy
from tests.docs.pages import all_blocks, each, prose_of, yaml_blocks

CHECKED = {"console", "json", "python", "sh", "yaml"}
ONLY_SHOWN = {"csv", "mermaid", "text", "ts"}
VALUES = {
    "CONNECTION_STRING": "InstrumentationKey=00000000-0000-0000-0000-000000000001;IngestionEndpoint=http://127.0.0.1:1",
    "URL": "http://127.0.0.1:1/hook",
    "PAGER_SECRET": "whsec_" + "A" * 44,
}


def value_of(variable):
    return next((value for ending, value in VALUES.items() if variable.endswith(ending)), variable.ljust(32, "x"))


def certificate_and_key():
    key, name, now = Ed25519PrivateKey.generate(), x509.Name.from_rfc4514_string("CN=test"), datetime.datetime.now()
    certificate = x509.CertificateBuilder(name, name, key.public_key(), 1, now, now).sign(key, None)
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return certificate.public_bytes(pem) + private


def test_no_block_escapes_under_another_label():
    assert [(block.page, block.line) for block in all_blocks() if block.language not in CHECKED | ONLY_SHOWN] == []


@each(yaml_blocks("policy"))
def test_a_policy_loads(block, tmp_path, monkeypatch):
    for variable in re.findall(r"\$\{env:(\w+)\}", block.source):
        monkeypatch.setenv(variable, value_of(variable))
    pem = certificate_and_key()
    for name in re.findall(r"_file: ([\w.-]+)", block.source):
        (tmp_path / name).write_bytes(pem)
    (policy := tmp_path / "policy.yaml").write_text(block.source)
    assert load_policy(policy) != GatewayPolicy()


def test_the_settings_in_the_table_of_backends_load(tmp_path, monkeypatch):
    rows = re.findall(r"`(\{endpoint: .*?\})` \|", prose_of("docs/guide/backends.md"))
    assert rows
    for otlp in rows:
        for variable in re.findall(r"\$\{env:(\w+)\}", otlp):
            monkeypatch.setenv(variable, value_of(variable))
        (policy := tmp_path / "policy.yaml").write_text(f"workspaces: {{hot: {{otlp: {otlp}}}}}")
        assert load_policy(policy).workspaces.hot.otlp


@each(all_blocks("json"))
def test_json_is_valid(block):
    assert json.loads(block.source)
