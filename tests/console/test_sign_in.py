"""Signing in to a gateway whose policy has no admin token."""

import asyncio
import os
import pty
import re
import secrets
import stat
import time
import urllib.request
from urllib.error import HTTPError

import pytest
from pydantic import SecretStr

from spanward_collector.console.sessions import Sessions
from tests.support.console import Console
from tests.support.gateway import Gateway, eventually


class Browser:
    def __init__(self):
        self.cookies = (keeper := urllib.request.HTTPCookieProcessor()).cookiejar
        self._opener = urllib.request.build_opener(urllib.request.ProxyHandler({}), keeper)

    def open(self, url, method="GET"):
        """The status and the address that it ends at."""
        try:
            reply = self._opener.open(urllib.request.Request(url, method=method), timeout=60)
        except HTTPError as refusal:
            reply = refusal
        with reply:
            return reply.status, reply.url

    def is_signed_in(self, gateway):
        return self.open(f"{gateway.admin}/api/v1/health")[0] == 200


def test_only_the_folders_owner_gets_in_and_stays_in_over_a_restart(serve):
    gateway, browser = serve(), Browser()
    statuses = dict.fromkeys(("/healthz", "/metrics", "/docs/console"), 200) | {"/": 401, "/api/v1/runs": 401}
    assert {path: gateway.fetch(gateway.admin + path)[0] for path in statuses} == statuses
    assert Console(gateway, "wrong").ask(f"runs/{'ab' * 16}/abort", {"by": "a", "reason": "b"})[0] == 401
    assert Console(gateway).get("setup")["needs_admin_token"]
    assert browser.open(f"{gateway.admin}/runs?sign_in=wrong&since=1h") == (401, f"{gateway.admin}/runs?since=1h")

    link = gateway.sign_in_link("ABCDEF")
    assert browser.open(link) == (200, f"{gateway.admin}/runs/abcdef")
    [cookie] = browser.cookies
    assert f"spanward console --data {gateway.data}" in gateway.log and "sign_in=" not in gateway.log
    stored = (gateway.data / "sessions.json").read_text()
    assert gateway.admin_token not in gateway.log + link + cookie.value + stored and cookie.value not in stored
    assert {stat.S_IMODE((gateway.data / name).stat().st_mode) for name in ("admin.token", "sessions.json")} == {0o600}

    leaver = Browser()
    leaver.open(link)
    [copied] = leaver.cookies
    leaver.open(f"{gateway.admin}/api/v1/session", "DELETE")
    leaver.cookies.set_cookie(copied)
    gateway.restart()
    assert (browser.is_signed_in(gateway), leaver.is_signed_in(gateway)) == (True, False)

    generated = Console(gateway)
    gateway.set_policy({"access": {"admin_tokens": [secrets.token_hex(12)]}})
    eventually(lambda: generated.ask("health")[0] == 401)
    assert not browser.is_signed_in(gateway) and browser.open(link)[0] == 401
    assert browser.open(gateway.sign_in_link()) == (200, f"{gateway.admin}/")


def test_a_terminal_is_shown_the_link(tmp_path, cleanup):
    screen, terminal = pty.openpty()
    (gateway := Gateway(tmp_path)).launch(stdout=terminal)
    cleanup.callback(gateway.kill)
    os.close(terminal)
    with os.fdopen(screen) as lines:
        link = next(found[1] for line in lines if (found := re.fullmatch(r" +console +(\S+)\n", line)))
        assert Browser().open(link)[0] == 200


def test_it_starts_and_signs_in_when_its_files_are_empty_and_cannot_be_written(serve, tmp_path):
    for name in ("admin.token", "sessions.json"):
        (tmp_path / "data" / f"{name}.new").mkdir(parents=True)
        (tmp_path / "data" / name).touch()
    gateway, browser = serve(), Browser()
    assert Console(gateway).ask("health")[0] == 401
    assert browser.open(gateway.sign_in_link())[0] == 200
    assert "cannot write" in gateway.log


@pytest.mark.parametrize(("kind", "other", "hours"), [("link", "cookie", 1), ("cookie", "link", 12)])
def test_a_secret_has_one_use_and_runs_out(tmp_path, monkeypatch, kind, other, hours):
    sessions, token, now = Sessions(tmp_path / "sessions.json"), SecretStr("token"), time.time()
    secret = asyncio.run(sessions.begin(kind, token))
    assert sessions.token_of(other, secret, [token]) is None
    for minutes, expected in ((-1, token), (1, None)):
        monkeypatch.setattr(time, "time", lambda minutes=minutes: now + hours * 3600 + minutes * 60)
        assert sessions.token_of(kind, secret, [token]) == expected
