import json
import os

from tests.support.gateway import eventually
from tests.support.spans import PAYLOAD, logs, model, new_trace, root, span, turns


def bytes_in(folder, pattern="*"):
    return b"".join(path.read_bytes() for path in folder.glob(pattern) if path.is_file())


def test_retention_prunes_and_deletes_and_frees_the_disk(serve):
    gateway, trace = serve(), new_trace()
    bulk = [span(trace, number, {"input.value": os.urandom(100_000).hex()}) for number in range(20, 30)]
    gateway.send(*turns(trace, 9), *bulk, root(trace))
    eventually(lambda: gateway.metric("spans_delivered_total") == 40)
    assert PAYLOAD in gateway.command("show", trace.hex(), "--json").stdout

    gateway.set_policy({"sampling": {"late_window": "0s"}, "retention": {"hot": "1s", "cold_payloads": "1s"}})
    eventually(lambda: all(len(bytes_in(gateway.data, f"{name}.db*")) < 200_000 for name in ("hot", "cold")))
    # What was stored later, such as the summary, expires later.
    eventually(lambda: json.loads(gateway.command("traces", "--json").stdout)["workspaces"] == ["cold", "breaker"])
    left = gateway.command("show", trace.hex(), "--json").stdout
    assert (PAYLOAD in left, left.count("gen_ai.usage.input_tokens")) == (False, 9)


def test_a_person_is_erased_from_every_place_and_no_one_else_is(serve, new_backend):
    hot, cold, breaker = new_backend(), new_backend(), new_backend()
    cold.go_down()
    breaker.answer = lambda _: 400
    backends = {"hot": hot, "cold": cold, "breaker": breaker}
    gateway = serve({"workspaces": {name: one.workspace() | {"local": True} for name, one in backends.items()}})
    stopped, unfinished, someone_else = new_trace(), new_trace(), new_trace()
    gateway.send(
        *turns(stopped, 9), root(stopped, {"user.id": "customer-4711"}),
        model(unfinished, 2, attributes={"user.id": "customer-4711", "enduser.id": "another name"}),
        *turns(someone_else, 9), root(someone_else, {"user.id": "customer-12"}),
    )  # fmt: skip
    gateway.send(logs(b"", "signed in", {"user.id": "customer-4711"}))
    eventually(lambda: gateway.metric("spans_delivered_total") == 60 and breaker.headers)
    assert b"customer-4711" not in bytes_in(gateway.data, "register.db*")

    report = json.loads(gateway.command("erase", "--subject", "customer-4711", "--json").stdout)
    places = {
        "the spool",
        "hot/local",
        "cold/local",
        "breaker/local",
        "the backlog of cold/otlp",
        "the rejected exports of breaker/otlp",
    }
    assert set(report["erased"]) == places
    assert {"endpoint": hot.endpoint, "form": "full", "traces": [stopped.hex()]} in report["backends"]
    on_disk = bytes_in(gateway.data)
    assert (stopped in on_disk, unfinished in on_disk, someone_else in on_disk) == (False, False, True)
    cold.come_back()
    eventually(lambda: gateway.metric("spans_waiting") == 0)
    assert ({one.trace_id for one in cold.spans()}, "signed in" in cold) == ({someone_else}, False)

    gateway.kill()
    assert "Erased 1 run from hot/local." in gateway.command_as_process("erase", "--trace", someone_else.hex()).stdout
    assert someone_else not in bytes_in(gateway.data)
