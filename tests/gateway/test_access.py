import base64
import datetime
import ipaddress
import secrets
import ssl

import grpc
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.support.backend import GrpcBackend
from tests.support.gateway import eventually
from tests.support.spans import new_trace, request, root


def certificate(folder, name):
    """Signed by itself, so that it is its own authority. Returns its file and its key's."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    subject, day = x509.Name.from_rfc4514_string(f"CN={name}"), datetime.timedelta(days=1)
    signed = (
        x509.CertificateBuilder(subject, subject, key.public_key(), x509.random_serial_number(), now - day, now + day)
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]), False)
        .sign(key, hashes.SHA256())
    )
    files, pem = (folder / f"{name}.pem", folder / f"{name}.key"), serialization.Encoding.PEM
    files[0].write_bytes(signed.public_bytes(pem))
    files[1].write_bytes(key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()))
    return files


def test_each_token_opens_its_own_door_only(serve):
    sending, admin = secrets.token_hex(), secrets.token_hex()
    access = {"send_tokens": "${env:SENDING}", "admin_tokens": [admin]}
    gateway, trace = serve({"access": access}, environment={"SENDING": sending}), new_trace()
    for token in ("", "wrong", sending, admin):
        header = {"Authorization": f"bearer {token}"}
        posts = [
            gateway.post(path, b"", header)[0]
            for path in ("/v1/logs", f"/v1/checkpoint?trace_id={trace.hex()}&next=none")
        ]
        assert posts == [200 if token == sending else 401] * 2
        assert gateway.fetch(f"{gateway.admin}/metrics", headers=header)[0] == (200 if token == admin else 401)
    with pytest.raises(grpc.RpcError, match="UNAUTHENTICATED"):
        gateway.send(root(trace), metadata=[("authorization", f"Bearer {admin}")])
    gateway.send(root(trace), metadata=[("authorization", f"Bearer {sending}")])
    assert gateway.fetch(f"{gateway.admin}/healthz")[0] == 200
    assert sending not in gateway.log and admin not in gateway.log


def test_the_keys_of_langfuse_and_langsmith_stand_for_a_send_token_on_their_own_paths(serve, new_backend):
    sending, cold = secrets.token_hex(), new_backend()
    gateway = serve({"access": {"send_tokens": [sending]}, "workspaces": {"cold": cold.workspace()}})
    langfuse, langsmith, traces = "/api/public/otel/v1/traces", "/otel/v1/traces", []
    for key, status in (("", 401), ("wrong", 401), (sending, 200)):
        basic = {"Authorization": "Basic " + base64.b64encode(f"pk:{key}".encode()).decode()}
        bearer = {"Authorization": f"Bearer {key}"}
        for path, headers in [(langfuse, basic), (langsmith, {"x-api-key": key}), (langfuse, bearer)]:
            traces.append(trace := new_trace())
            assert gateway.post(path, request(root(trace)).SerializeToString(), headers)[0] == status
        assert gateway.fetch(f"{gateway.http}/api/public/projects", headers=basic)[0] == status
    assert gateway.post(langfuse, b"", {"Authorization": "Basic \xe9!"})[0] == 401
    eventually(lambda: {span.trace_id for span in cold.spans()} == set(traces[-3:]))


def test_mutual_tls_in_and_out(serve, new_backend, tmp_path):
    ours, agent, backend, stranger = (certificate(tmp_path, name) for name in ("ours", "agent", "backend", "stranger"))
    listening = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    listening.load_cert_chain(*backend)
    listening.load_verify_locations(ours[0])
    listening.verify_mode = ssl.CERT_REQUIRED
    chain = [(backend[1].read_bytes(), backend[0].read_bytes())]
    hot, untrusted = new_backend(tls=listening), new_backend(tls=listening)
    cold = new_backend(GrpcBackend, credentials=grpc.ssl_server_credentials(chain, ours[0].read_bytes(), True))
    own = {"cert_file": "ours.pem", "key_file": "ours.key"}
    outbound = own | {"ca_file": "backend.pem"}
    workspaces = {
        "hot": hot.workspace(tls=outbound),
        "cold": cold.workspace(tls=outbound),
        "breaker": untrusted.workspace(tls=own),
    }
    calling = ssl.create_default_context(cafile=ours[0])
    gateway = serve({"access": {"tls": own | {"client_ca_file": "agent.pem"}}, "workspaces": workspaces}, tls=calling)

    def send_as(identity, trace):
        pems = [path.read_bytes() for path in (ours[0], identity[1], identity[0])]
        with grpc.secure_channel(gateway.grpc.removeprefix("https://"), grpc.ssl_channel_credentials(*pems)) as channel:
            gateway.channel = channel
            gateway.send(root(trace, error="no"))

    over_grpc, over_http = new_trace(), new_trace()
    body = request(root(over_http, error="no")).SerializeToString()
    with pytest.raises(grpc.RpcError, match="UNAVAILABLE"):
        send_as(stranger, new_trace())
    with pytest.raises(OSError):
        gateway.post("/v1/traces", body)
    assert gateway.fetch(f"{gateway.admin}/readyz")[0] == 200

    calling.load_cert_chain(*agent)
    send_as(agent, over_grpc)
    assert gateway.post("/v1/traces", body)[0] == 200
    eventually(lambda: len(hot.spans()) == len(cold.spans()) == 2)
    gateway.command("abort", over_http.hex())
    eventually(lambda: "CERTIFICATE_VERIFY_FAILED" in gateway.log)
    assert untrusted.requests == []
