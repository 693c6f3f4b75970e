"""Secrets in rarer forms, and inline media."""

import base64
import json
import random

import pytest

from tests.scrubbing.support import CARD, MAIL, SECRET, made_up, scrub

PICTURE = b"\x89PNG\r\n\x1a\n" + random.Random(0).randbytes(30_000)
ENCODED = base64.b64encode(PICTURE).decode()


@pytest.mark.parametrize("levels", [0, 1, 2])
@pytest.mark.parametrize(
    "form",
    [
        '<entry key="password">%s</entry>',
        '<Password type="text">%s</Password>',
        "{“password”: “%s”}",
        "ALTER ROLE shop WITH PASSWORD '%s';",
        "CREATE USER shop IDENTIFIED BY '%s';",
        "mysqldump -u shop -p%s orders",
        "sshpass -p %s ssh build",
        '[{"value": "%s", "name": "DB_PASSWORD"}]',
        "id,password,plan\n7,%s,gold",
        "| Id | Mot de passe |\n|---|---|\n| 7 | %s |",
        "\x1b[36mpassword\x1b[0m=\x1b[35m%s\x1b[0m done",
        "https://shop.example/reset-password/%sabcdefgh?lang=en",
    ],
)
def test_a_secret_goes_and_json_stays_valid(form, levels):
    text = form % SECRET
    for _ in range(levels):
        text = json.dumps([text])
    left = scrub(text)
    for _ in range(levels):
        (left,) = json.loads(left)
    assert SECRET not in left
    assert left.startswith(form[:8])


def test_colours_paths_and_ellipses_hide_nothing():
    token = "7301958246:AA" + made_up(33)
    left = scrub(f"card \x1b[1m{CARD}\x1b[0m at https://bots.example/bot{token}/send for {MAIL[:17]}...")
    assert [one for one in (CARD, token[13:], "okafor") if one in left] == []


@pytest.mark.parametrize(
    "text",
    [
        'curl -H "Authorization: Bearer ${SHOP_TOKEN}" https://shop.example',
        "## [2.14.3.0] needs nvidia-cublas-cu12==12.1.3.1, and numpy 1.26.4.1 is installed",
        "docker run -u node:node shop && mkdir -p reports && ssh -p2222 build && mysql -p orders",
    ],
)
def test_placeholders_versions_and_options_stay(text):
    assert scrub(text) == text


def test_media_become_markers_and_the_text_beside_them_arrives():
    parts = [{"uri": f"data:image/png;base64,{ENCODED}"}, {"data": ENCODED}, {"text": f"from {MAIL}"}]
    marker = "<MEDIA image/png 31kB>"
    left = [{"uri": marker}, {"data": marker}, {"text": "from <EMAIL_ADDRESS>"}]
    assert json.loads(scrub(json.dumps(parts), max_size="1kB")) == left
    assert scrub(PICTURE) == marker
    kept = json.loads(scrub(json.dumps(parts), max_size="1kB", keep_types="MEDIA"))
    assert kept == [*parts[:2], left[2]]
