"""What commands print, whatever the terminal can show."""

import json
import os

from tests.support.commands import spanward

ASCII = os.environ | {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}


def test_an_ascii_locale_gets_json_in_utf8_and_tables_with_question_marks(tmp_path):
    (file := tmp_path / "text").write_text('{"password": "hemlös-1"}', "utf-8")
    as_json = spanward("scrub", file, "--json", env=ASCII, encoding="utf-8").stdout
    assert json.loads(as_json)["value"] == "hemlös-1"
    assert "heml?s-1" in spanward("scrub", file, env=ASCII).stdout
