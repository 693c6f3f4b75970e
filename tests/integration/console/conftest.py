import secrets

import pytest
from playwright.sync_api import expect

from tests.support.chromium import chromium
from tests.support.gateway import Gateway

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    """With no admin token in its policy."""
    with Gateway(tmp_path_factory.mktemp("console")) as running:
        yield running


@pytest.fixture
def token():
    return secrets.token_hex(12)


@pytest.fixture
def page(browser):
    """It fails the test if a script throws, the content security policy is broken, or anything comes from elsewhere."""
    with browser.new_context() as context:
        page, troubles = context.new_page(), []
        page.on("pageerror", troubles.append)
        page.on("dialog", troubles.append)
        page.on("console", lambda line: "Failed to load resource" in line.text or troubles.append(line.text))
        page.on("request", lambda asked: asked.url.startswith("http://127.0.0.1:") or troubles.append(asked.url))
        yield page
        assert troubles == []


@pytest.fixture
def signed_in(page, gateway):
    page.goto(gateway.sign_in_link())
