"""Plays six runs against a real gateway, shows what each workspace got, and offers the console."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from scripted_model import scripted_model

SPANWARD = str(Path(sys.executable).with_name("spanward"))
AGENTS = [Path(__file__).with_name(name) for name in ("agent.py", "guarded_agent.py")]
WORKSPACES = {
    "hot": "every run that went wrong, in full, and one success in twenty",
    "cold": "every run: violations in full, the others as metadata",
    "breaker": "aborts, the moment they happen",
}


@contextmanager
def gateway_on(data: str, *options: str) -> Iterator[dict[str, str]]:
    """Yields its addresses, by the names that it prints."""
    any_ports = [word for flag in ("--grpc", "--http", "--admin") for word in (flag, "127.0.0.1:0")]
    command = [SPANWARD, "serve", "--data", data, *any_ports, *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as gateway:
        try:
            addresses = {}
            for line in gateway.stdout or ():
                name, _, address = line.strip().partition(" ")
                if address.startswith("OTEL_"):
                    break
                addresses[name] = address.strip()
            else:
                sys.exit("the gateway did not start")
            yield addresses
        finally:
            gateway.terminate()  # it delivers before it exits


def play(data: str) -> dict[str, str]:
    """The trace id of each run, by its name."""
    with scripted_model() as model, gateway_on(data, "--proxy", f"openai={model}") as addresses:
        environment = {name: value for name, value in os.environ.items() if not name.startswith("OTEL_")}
        environment |= {"OTEL_EXPORTER_OTLP_ENDPOINT": addresses["OTLP/HTTP"], "no_proxy": "127.0.0.1"}
        base_url = f"{addresses['OTLP/HTTP']}/proxy/openai"
        print(
            f"\n== An agent with no tracing and no guard\n$ OPENAI_BASE_URL={base_url} python plain_agent.py",
            flush=True,
        )
        plain = [sys.executable, Path(__file__).with_name("plain_agent.py")]
        subprocess.run(plain, env=environment | {"OPENAI_BASE_URL": base_url}, stderr=subprocess.STDOUT, check=False)
        print("\nA traced agent now plays a success, a tool failure, a guardrail hit and a runaway loop.")
        print("Another, under the guard, books a trip and keeps trying a card that is declined.", flush=True)
        played = "".join(subprocess.check_output([sys.executable, one], env=environment, text=True) for one in AGENTS)
    return {name: trace_id for trace_id, name in map(str.split, played.splitlines())}


def show(heading: str, data: str, *command: str) -> None:
    print(f"\n== {heading}\n$ spanward {' '.join(command)}", flush=True)
    subprocess.run([SPANWARD, *command, "--data", data], check=True)


def offer_console(data: str, trace_id: str) -> None:
    print("\n== The console", flush=True)
    if not sys.stdin.isatty():
        print("Run `make demo` in a terminal, and it ends by serving these runs in the console.")
        return
    with suppress(KeyboardInterrupt, EOFError), gateway_on(data):
        for label, run in (("All six runs:", []), ("The trip that was undone:", [trace_id])):
            link = subprocess.check_output([SPANWARD, "console", *run, "--data", data], text=True)
            print(f"{label:26} {link.strip()}", flush=True)
        input("Press Enter to end the demo. ")


def main() -> None:
    with tempfile.TemporaryDirectory() as data:
        traces = play(data)
        for name, meaning in WORKSPACES.items():
            show(f"{name} got {meaning}", data, "traces", "--workspace", name)
        show("The failure, with the customer's address removed", data, "show", traces["tool-failure"][:8])
        show("The runaway", data, "show", traces["runaway"][:8])
        print(
            "\nThat agent only exports, so it ran on after the abort. The guarded one stopped and undid its bookings."
        )
        offer_console(data, traces["book-a-trip"])


if __name__ == "__main__":
    main()
