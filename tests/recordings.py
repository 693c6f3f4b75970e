"""What real frameworks and coding agents sent while playing scripted runs, with the truth counted outside the spans."""

import json
import tarfile
from functools import cache
from pathlib import Path
from typing import NamedTuple

DATA = Path(__file__).parent / "data"
PERSONAL = ["nora.vance", "555-0147", "536904399", "1987-03-14", "7375 8689", "0532013000"]
"""Made-up values that the scripts plant in every run."""


class Recording(NamedTuple):
    framework: str
    scenario: str
    truth: dict
    lines: list[bytes]
    """OTLP/JSON requests, of traces and of logs."""

    def __str__(self):
        return f"{self.framework}/{self.scenario}"

    def requests(self):
        from spanward_collector.otlp.codec import decode_json
        from spanward_processors.otlp.signals import Signal

        signals = (Signal.LOGS if b'"resourceLogs"' in line[:30] else Signal.TRACES for line in self.lines)
        return [decode_json(signal, line).parsed() for signal, line in zip(signals, self.lines, strict=True)]


@cache
def recordings(name="recordings"):
    """The others are `more_recordings`, and `coding_agents`, from which long prompts have been cut."""
    with tarfile.open(DATA / f"{name}.tar.xz") as archive:
        files = {member.name: archive.extractfile(member).read() for member in archive if member.isfile()}
    return [
        Recording(framework, scenario, truth, files[f"{framework}/{scenario}.jsonl"].splitlines())
        for framework in sorted(name.split("/")[0] for name in files if name.endswith("truth.json"))
        for scenario, truth in json.loads(files[f"{framework}/truth.json"]).items()
    ]
