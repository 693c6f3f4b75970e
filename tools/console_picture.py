"""Takes docs/console.png from the console that `make demo` offers. `python -m tools.console_picture`"""

import io
import os
import pty
import re
import subprocess
import sys
from pathlib import Path

from PIL import Image

from tests.support.chromium import chromium

ROOT = Path(__file__).parents[1]
WIDTH, SCALE, COLOURS = 1120, 1.5, 256


def photograph(url: str) -> bytes:
    """Down to the side effects."""
    with chromium() as browser:
        page = browser.new_page(viewport={"width": WIDTH, "height": 1200}, device_scale_factor=SCALE, locale="en-GB")
        page.goto(url)
        last = page.get_by_role("region", name="Side effects").bounding_box()
        return page.screenshot(clip={"x": 0, "y": 0, "width": WIDTH, "height": last["y"] + last["height"] + 14})


def main() -> None:
    keyboard, terminal = pty.openpty()  # the demo offers the console only to a terminal
    with subprocess.Popen(
        [sys.executable, "examples/demo.py"], cwd=ROOT, stdin=terminal, stdout=subprocess.PIPE, text=True
    ) as demo:
        try:
            url = next(found[0] for line in demo.stdout if (found := re.search(r"http://\S+/runs/\S+", line)))
            picture = Image.open(io.BytesIO(photograph(url))).convert("RGB")
        finally:
            os.write(keyboard, b"\n")
            demo.stdout.read()
    fewer_colours = picture.quantize(COLOURS, Image.Quantize.MAXCOVERAGE, kmeans=50, dither=Image.Dither.NONE)
    fewer_colours.save(ROOT / "docs" / "console.png", optimize=True)


if __name__ == "__main__":
    main()
