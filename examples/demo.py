"""Plays agent.py's four runs against a real gateway, then shows what each workspace got."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

SPANWARD = str(Path(sys.executable).with_name("spanward"))
AGENT = str(Path(__file__).with_name("agent.py"))
WORKSPACES = {
    "hot": "every run that went wrong, in full, and one success in twenty",
    "cold": "every run: violations in full, the others as metadata",
    "breaker": "aborts, the moment they happen",
}


def play(data: str) -> dict[str, str]:
    """The trace id of each run, by its name."""
    any_ports = [word for flag in ("--grpc", "--http", "--admin") for word in (flag, "127.0.0.1:0")]
    with subprocess.Popen(
        [SPANWARD, "serve", "--data", data, *any_ports], stdout=subprocess.PIPE, text=True
    ) as gateway:
        try:
            endpoint = next((line.partition("=")[2].strip() for line in gateway.stdout or () if "export " in line), "")
            if not endpoint:
                sys.exit("the gateway did not start")
            environment = {name: value for name, value in os.environ.items() if not name.startswith("OTEL_")}
            environment |= {"OTEL_EXPORTER_OTLP_ENDPOINT": endpoint, "no_proxy": "127.0.0.1"}
            played = subprocess.check_output([sys.executable, AGENT], env=environment, text=True)
        finally:
            gateway.terminate()  # it delivers before it exits
    return {name: trace_id for trace_id, name in map(str.split, played.splitlines())}


def show(heading: str, data: str, *command: str) -> None:
    print(f"\n== {heading}\n$ spanward {' '.join(command)}", flush=True)
    subprocess.run([SPANWARD, *command, "--data", data], check=True)


def main() -> None:
    print("An agent plays a success, a tool failure, a guardrail hit and a runaway loop.", flush=True)
    with tempfile.TemporaryDirectory() as data:
        traces = play(data)
        for name, meaning in WORKSPACES.items():
            show(f"{name} got {meaning}", data, "traces", "--workspace", name)
        show("The failure, with the customer's address removed", data, "show", traces["tool-failure"][:8])
        show("The runaway", data, "show", traces["runaway"][:8])
    print("\nThis agent only exports, so it ran on after the abort. docs/guard.md shows how to make it stop.")


if __name__ == "__main__":
    main()
