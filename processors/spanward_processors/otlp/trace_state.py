"""OpenTelemetry's entry in a span's trace state, which holds its randomness and its sampling threshold."""

import re

_RANDOMNESS = re.compile(r"(?:^|,)\s*ot=(?:[^,]*;)?rv:([0-9a-f]{14})\s*(?:[;,]|$)")
_THRESHOLD = re.compile(r"th:([0-9a-f]{1,14})")


def explicit_randomness(trace_state: str) -> int | None:
    found = _RANDOMNESS.search(trace_state)
    return int(found[1], 16) if found else None


def threshold_text(threshold: int) -> str:
    return f"{threshold:014x}".rstrip("0") or "0"


def with_threshold(trace_state: str, threshold: int) -> str:
    """The trace state with `ot=th:` raised to `threshold`, first in the list, and all else kept."""
    entries = [entry.strip() for entry in trace_state.split(",") if entry.strip()]
    ours = [part for entry in entries if entry.startswith("ot=") for part in entry[3:].split(";") if part]
    for part in ours:
        if incoming := _THRESHOLD.fullmatch(part):
            threshold = max(threshold, int(incoming[1].ljust(14, "0"), 16))
    parts = [
        f"th:{threshold_text(threshold)}",
        *(part for part in ours if not part.startswith("th:")),
    ]
    return ",".join(["ot=" + ";".join(parts), *(entry for entry in entries if not entry.startswith("ot="))][:32])
