"""Data frames keep their columns' names through a screen."""

import importlib

import pytest

from spanward_guard import Guard
from spanward_guard.screening import Screen
from tests.integration.frameworks.environments import packages

PINS = "pandas==3.1.2", "python-dateutil==4.0.0", "polars==2.2.0", "polars-runtime-32==2.2.0", "pyarrow==27.0.0"
COLUMNS = {"id": [1, 2], "password": ["plum tree", "pear tree"]}
ROWS = [{"id": 1, "password": "<PASSWORD>"}, {"id": 2, "password": "<PASSWORD>"}]


@pytest.fixture
def library(monkeypatch):
    monkeypatch.syspath_prepend(packages("tables", *PINS))
    return importlib.import_module


@pytest.fixture
def seen(gateway, tmp_path):
    screen = Screen(Guard(gateway.http, journal=f"sqlite:///{tmp_path}/effects.db"), timeout_seconds=60)
    return lambda content: screen.handoff(content).content


@pytest.mark.parametrize(("name", "kind"), [("pandas", "DataFrame"), ("polars", "DataFrame"), ("pyarrow", "table")])
def test_a_table_becomes_its_rows(library, seen, name, kind):
    assert seen(getattr(library(name), kind)(COLUMNS)) == ROWS


def test_a_name_is_found_wherever_a_frame_holds_it(library, seen):
    frame = library("pandas").DataFrame(COLUMNS)
    for view in (
        frame.set_index("password"),
        frame.T,
        frame.iloc[0],
        frame.password,
        frame.groupby("id").password.first(),
        frame.groupby("id").agg({"password": ["first", "last"]}),
        frame.to_records(),
        library("polars").DataFrame(COLUMNS)["password"],
    ):
        shown = str(seen(view))
        assert "<PASSWORD>" in shown and "tree" not in shown, view
