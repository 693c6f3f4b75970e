import json

import pytest

from spanward_collector.commands.scrub import scrub
from spanward_collector.errors import UserError
from spanward_collector.otlp.codec import encode_json
from tests.scrubbing.support import MAIL, SECRET, request_of


def test_text_is_shown_as_a_table(tmp_path, capsys):
    (file := tmp_path / "notes.json").write_text(json.dumps({"to": [MAIL, MAIL], "password": SECRET}))
    scrub(str(file))
    assert [line.split() for line in capsys.readouterr().out.splitlines()][1:3] == [
        ["EMAIL_ADDRESS", "email", "2", "body", MAIL],
        ["PASSWORD", "key:password", "1", "body", SECRET],
    ]


def test_otlp_is_read_trace_by_trace(tmp_path, capsys):
    request = request_of({"a": '{"fullName": "ann-4410"}'}, {"b": "ann-4410"}, {"c": "ann-4410"})
    for span, trace in zip(request.resource_spans[0].scope_spans[0].spans, b"112", strict=True):
        span.trace_id, span.span_id = bytes([trace] * 16), b"12345678"
    (file := tmp_path / "run.json").write_bytes(encode_json(request))
    (policy := tmp_path / "policy.yaml").write_text("scrub: {paths: [{path: $..fullName}]}")
    scrub(str(file), str(policy), as_json=True)
    findings = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert [(one["key"], one["rule"]) for one in findings] == [("a", "$..fullName"), ("b", "repeated")]


def test_a_file_that_cannot_be_read_is_one_line(tmp_path):
    with pytest.raises(UserError, match="cannot read"):
        scrub(str(tmp_path / "missing"))
    (file := tmp_path / "image").write_bytes(b"\x89PNG\xff")
    with pytest.raises(UserError, match="neither OTLP nor text"):
        scrub(str(file))
