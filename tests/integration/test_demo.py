"""`make demo`: a gateway, three agents and five commands, each in a process of its own."""

import subprocess
import sys
from pathlib import Path

DEMO = Path(__file__).parents[2] / "examples" / "demo.py"


def test_the_demo_plays_its_runs():
    shown = subprocess.check_output([sys.executable, DEMO], stdin=subprocess.DEVNULL, text=True, timeout=120)
    for words in ("guardrail", "error", "Turn 9 is over the limit", "<EMAIL_ADDRESS>"):
        assert words in shown
    assert 'search {"page": 8}\nThe model\'s API answered 400: Turn 9 is over the limit' in shown
