"""A gateway on the container's kind of Python: the newest, built with profile-guided optimisation. Needs micromamba."""

from functools import cache
from pathlib import Path
from typing import Any

from tests.integration.frameworks.environments import ROOT, cached, uv
from tests.integration.pythons import newest_python
from tests.support.gateway import Gateway


class ShippedGateway(Gateway):
    def launch(self, **options: Any) -> None:
        super().launch([_program()], **options)


@cache
def _program() -> Path:
    lock = ROOT / "serving.lock"

    def build(folder: Path) -> None:
        uv("venv", "--python", newest_python(), folder)
        uv("pip", "install", "--python", folder, "--no-deps", "--compile-bytecode", "--requirement", lock)
        uv("pip", "install", "--python", folder, "--no-deps", "--no-build-isolation", "--editable", ROOT)

    return cached("shipped", f"{ROOT} {newest_python()} {lock.read_text()}", build) / "bin" / "spanward"
