"""An agent dies in the middle of a write. Recovery asks the probe, and undoes the run.

python examples/undo/crash.py [JOURNAL_URL]
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from spanward_guard import Call, Guard, Landed, NotLanded

scratch = tempfile.TemporaryDirectory() if len(sys.argv) < 3 else None
folder = Path(scratch.name if scratch else sys.argv[2])
journal = sys.argv[1] if sys.argv[1:] else f"sqlite:///{folder}/journal.db"
guard = Guard(journal=journal, lease_seconds=0.5)


def delete_report(call: Call) -> None:
    (folder / call.arguments["name"]).unlink(missing_ok=True)


def find_report(call: Call) -> Landed | NotLanded:
    return Landed() if (folder / call.arguments["name"]).exists() else NotLanded()


@guard.tool(undo=delete_report, probe=find_report)
def write_report(name: str) -> None:
    (folder / name).write_text("figures")
    if name == "second.txt":
        os._exit(1)  # the effect has happened, and the journal has only the intent


def reports() -> list[str]:
    return sorted(file.name for file in folder.glob("*.txt"))


if scratch:
    subprocess.run([sys.executable, __file__, journal, folder], check=False)
    print("after the crash:", reports())
    while not (recovered := guard.recover()):  # nothing is due until the lease has run out
        time.sleep(0.1)
    print("after recovery:", reports(), *recovered.values())
else:
    with guard.run("write the reports"):
        write_report("first.txt")
        write_report("second.txt")
