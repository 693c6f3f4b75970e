"""How often the gate is right, over hundreds of seeded trials."""

import pytest

from tests.support.trials import graded, pass_or_fail, passes


@pytest.mark.parametrize("score", [graded(0.75, 0.2), pass_or_fail(0.98)], ids=["graded", "pass or fail"])
def test_the_same_model_passes_and_a_ten_point_drop_is_caught(score):
    assert passes(score, 0, 100) >= 0.95
    assert passes(score, 0.1, 100) <= 0.1
