"""`make lint` has none of the frameworks, so to it their types are unknown. Here they are real."""

import pytest

from tests.integration.frameworks.environments import FRAMEWORKS, GUARD, environment_of


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_the_adapter_agrees_with_the_types_of_its_framework(framework):
    environment = environment_of(framework)
    cache = environment.python.parents[1] / "mypy"
    options = "--config-file=", "--strict", "--follow-imports=silent", f"--cache-dir={cache}"
    report = environment.run("-m", "mypy", *options, f"spanward_guard/adapters/{framework}.py", cwd=GUARD)
    assert report.startswith("Success")
