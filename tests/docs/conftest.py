"""One real gateway stands where the examples expect theirs."""

import pytest

from tests.guard.conftest import own_environment  # noqa: F401
from tests.support.gateway import ForkedGateway, eventually


@pytest.fixture(scope="package")
def gateway(tmp_path_factory):
    with ForkedGateway(tmp_path_factory.mktemp("gateway")) as gateway:
        eventually(lambda: gateway.fetch(f"{gateway.admin}/readyz")[0] == 200, 120)
        yield gateway
