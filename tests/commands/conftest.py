from functools import partial

import pytest

from tests.support.commands import spanward_here


@pytest.fixture
def spanward():
    return partial(spanward_here, check=False)
