import pytest

from tests.support.spans import new_trace
from tests.support.world import World


@pytest.fixture
def trace():
    return new_trace()


@pytest.fixture
def world():
    return World()
