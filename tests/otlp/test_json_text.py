"""The scanner reads what the standard library reads, wherever its windows end."""

import json
import random

import pytest

from spanward_collector.otlp import json_text
from spanward_collector.otlp.json_text import LargeArray, LargeObject, Scanner

SCALARS = [None, True, -12, 1.5e-30, float("inf"), "", "a\\", '\\"q"\\\\', "Ødegård 😀\n", "x" * 40]


def document(chance, depth=3):
    if not depth or chance.random() < 0.2:
        return chance.choice(SCALARS)
    members = [document(chance, depth - 1) for _ in range(chance.randrange(4))]
    return members if chance.random() < 0.5 else {f'é"{number}': one for number, one in enumerate(members)}


def whole(value):
    if isinstance(value, LargeObject):
        return {key: whole(member) for key, member in value.items()}
    return [whole(member) for member in value] if isinstance(value, LargeArray) else value


def read(text):
    value = whole((scanner := Scanner(text.encode())).value())
    scanner.end()
    return value


@pytest.mark.parametrize("window", [2, 3, 7, 50])
def test_documents_are_read_alike_and_refused_when_cut_short(window, monkeypatch):
    monkeypatch.setattr(json_text, "_WINDOW", window)
    chance = random.Random(window)
    for _ in range(200):
        value = [document(chance)]
        text = json.dumps(value, ensure_ascii=chance.random() < 0.5, indent=chance.choice([None, 4]))
        assert read(text) == value
        with pytest.raises(json.JSONDecodeError):
            read(text[: chance.randrange(len(text))])


@pytest.mark.parametrize("text", ['[1,\n "a\\x"]', "[1, tru]", '{"a" 1}', "[1] 2", '[12x, "b"]'])
def test_a_mistake_has_its_column(text, monkeypatch):
    monkeypatch.setattr(json_text, "_WINDOW", 2)
    with pytest.raises(json.JSONDecodeError) as expected:
        json.loads(text)
    with pytest.raises(json.JSONDecodeError) as found:
        read(text)
    assert found.value.colno == expected.value.colno
