"""What a policy can add: paths, keys, recognizers, patterns and allow-lists."""

import json
import re
import subprocess
import sys

import pytest
from pydantic import ValidationError

from spanward_processors.scrubbing.scrubber import Scrubber
from spanward_processors.scrubbing.settings import ScrubSettings
from tests.scrubbing.support import MAIL, SECRET, WORDS, attributes_in, request_of, scrub, scrub_attributes, scrubber

PATHS = [
    {"path": "$..fullName"},
    {"path": "$.claims[?@.kind == 'medical' && @.cost > 10].note", "type": "HEALTH"},
    {"path": "$.body.rows[-1].city"},
    {"path": "$..[?match(@.tag, '(a+)+b.')].text"},
    {"path": "$..customer", "action": "hash", "type": "CUSTOMER"},
    {"path": "$..drop", "action": "remove"},
    {"path": "$.list[?@ > 5]", "action": "remove"},
    {"path": "$.q", "tool": "crm_*"},
    {"path": "$", "attribute": "app.notes.*"},
    {"path": "$..name"},
]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('{"a": [{"fullName": "Ann"}], "b": 1.0}', '{"a": [{"fullName": "<REDACTED>"}], "b": 1.0}'),
        ('{"fullName": {"first": "Ann"}}', '{"fullName": "<REDACTED>"}'),
        ("/find?fullName=Ann+Lee&n=1", "/find?fullName=<REDACTED>&n=1"),
        ("User(fullName='Ann', n=1)", "User(fullName='<REDACTED>', n=1)"),
        ("fullName: Ann Lee\nseat: 4", "fullName: <REDACTED>\nseat: 4"),
        (
            "got {'claims': [{'kind': 'medical', 'cost': 20, 'note': 'flu'}, {'kind': 'car', 'note': 'de",
            "got {'claims': [{'kind': 'medical', 'cost': 20, 'note': '<HEALTH>'}, {'kind': 'car', 'note': 'de",
        ),
        (
            json.dumps({"body": json.dumps({"rows": [{"city": "Oslo"}, {"city": 7}]})}),
            json.dumps({"body": json.dumps({"rows": [{"city": "Oslo"}, {"city": "<REDACTED>"}]})}),
        ),
        (
            '{"body": {"rows": [{"city": "A"}]}, "body": {"rows": [{"city": "B"}]}}',
            '{"body": {"rows": [{"city": "<REDACTED>"}]}, "body": {"rows": [{"city": "<REDACTED>"}]}}',
        ),
        (
            f'[{{"tag": "aab!", "text": "x"}}, {{"tag": "{"a" * 99}", "text": "y"}}]',
            f'[{{"tag": "aab!", "text": "<REDACTED>"}}, {{"tag": "{"a" * 99}", "text": "y"}}]',
        ),
        ('{"drop": 1, "a": 2, "drop": [3], "drop": "4"}', '{"a": 2}'),
        ('{"drop": 1}', "{}"),
        ("a=1&drop=2&b=3", "a=1&b=3"),
        ('{"list": [9, 1, 8, 7]}', '{"list": [1]}'),
    ],
)
def test_paths_in_text(text, expected):
    assert scrub(text, paths=PATHS) == expected


def test_paths_in_otlp_values_and_dotted_keys():
    before = {
        "a": {"body": json.dumps({"rows": [{"city": "Oslo"}]}), "drop": 1, "list": [9, 1]},
        "user.fullName": "Ann",
        "body.rows.0.city": "Oslo",
        "x.drop": True,
        "app.notes.first": "anything",
        "gen_ai.tool.name": "search",
    }
    assert scrub_attributes(before, paths=PATHS) == {
        "a": {"body": json.dumps({"rows": [{"city": "<REDACTED>"}]}), "list": [1]},
        "user.fullName": "<REDACTED>",
        "body.rows.0.city": "<REDACTED>",
        "app.notes.first": "<REDACTED>",
        "gen_ai.tool.name": "search",
    }


def test_a_path_reaches_an_id_that_is_a_number():
    paths = [{"path": "$", "attribute": "session.id"}]
    assert scrub_attributes({"session.id": 12345678}, paths=paths) == {"session.id": "<REDACTED>"}


def test_a_rule_can_be_limited_to_a_tool():
    request = request_of(*({"tool.name": tool, "args": '{"q": "Ann"}'} for tool in ("web", "crm_find", "web")))
    scrubber(paths=PATHS).scrub([request], {})
    assert [json.loads(span["args"])["q"] for span in attributes_in(request)] == ["Ann", "<REDACTED>", "Ann"]


def test_a_hash_is_the_same_wherever_the_value_stands_and_depends_on_the_key():
    before = {"a": '{"customer": "Zo\\u00eb Lee"}', "b": {"customer": "Zoë Lee"}, "c": "Zoë Lee", "customer": "Bo"}
    after = scrub_attributes(before, paths=PATHS)
    assert re.fullmatch(r"<CUSTOMER:[0-9a-f]{12}>", after["c"])
    assert json.loads(after["a"])["customer"] == after["b"]["customer"] == after["c"] != after["customer"]
    other = Scrubber(ScrubSettings(paths=PATHS), b"another key", lambda: 0.0, WORDS)
    assert scrub_attributes(before, other)["c"] != after["c"]


OWN = {
    "keys": ["member_number", "contraseña"],
    "allow_keys": "csrf_token",
    "allow": ["*@support.example.org", "203.0.113.9"],
    "recognizers": ["uk_nhs", "ES_NIF"],
    "patterns": [
        {"type": "STAFF", "regex": r"\bE-\d{5}\b"},
        {"type": "ROOM", "regex": r"\b\d{3}\b", "context": ["room", "suiteNo", "bed_no"]},
        {"type": "PROJECT", "words": ["Blue Heron", "Ibis", "Red\u2013Kite", "山田\u3000太郎"]},
        {"type": "REST", "regex": "CONFIDENTIAL.*"},
    ],
}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            '{"MemberNumber": 12, "contrase\\u00f1a": "x"}',
            '{"MemberNumber": "<REDACTED>", "contrase\\u00f1a": "<REDACTED>"}',
        ),
        ("contraseña=abc", "contraseña=<REDACTED>"),
        (f"csrfToken={SECRET}", f"csrfToken={SECRET}"),
        (f"Help@Support.example.org 203.0.113.9 {MAIL}", "Help@Support.example.org 203.0.113.9 <EMAIL_ADDRESS>"),
        ("NHS 9434765919", "NHS <UK_NHS>"),
        ("parcel 9434765919, 12345678Z", "parcel 9434765919, <ES_NIF>"),
        ("E-12345 E-123456", "<STAFF> E-123456"),
        ("room 101", "room <ROOM>"),
        ("suiteNo: 101", "suiteNo: <ROOM>"),
        ("Bed-No 101", "Bed-No <ROOM>"),
        ("Red\u2013Kite, 山田\u3000太郎", "<PROJECT>, <PROJECT>"),
        ("gate 101", "gate 101"),
        ("BLUE heron and ibises", "<PROJECT> and ibises"),
        ('["CONFIDENTIAL a", 1, "b\\n"]', '["<REST>", "<REST>", "<REST>"]'),
        ("CONFIDENTIAL " + "x" * 9000, "<REST>"),
    ],
    ids=lambda text: text[:30],
)
def test_own_rules(text, expected):
    assert scrub(text, **OWN) == expected


def test_own_patterns_are_found_once_wherever_a_window_ends():
    text = " ".join(["E-12345", "ibises", "E-123456", "alibis"] * 900)
    assert scrub(text, **OWN) == text.replace("E-12345 ", "<STAFF> ")


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        ({"paths": [{"path": "fullName"}]}, "RFC 9535"),
        ({"paths": [{"path": "$.a", "type": "name"}]}, "capitals"),
        ({"recognizers": ["UK_NSH"]}, "did you mean UK_NHS"),
        ({"patterns": [{"type": "A", "regex": r"(a)\1"}]}, "RE2"),
        ({"patterns": [{"type": "A", "regex": "a*"}]}, "empty text"),
        ({"patterns": [{"type": "A"}]}, "either"),
        ({"keys": ["--"]}, "name of a key"),
    ],
)
def test_mistakes_are_explained(policy, message):
    with pytest.raises(ValidationError, match=message):
        ScrubSettings.model_validate(policy)


def test_checking_a_policy_imports_nothing_heavy_and_the_scrubber_no_spacy():
    program = """
import sys
from spanward_processors.scrubbing.settings import ScrubSettings
ScrubSettings(recognizers=["UK_NHS"])
assert not {"presidio_analyzer", "spacy", "hyperscan"} & set(sys.modules)
import spanward_processors.scrubbing.scrubber
assert "spacy" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True)
