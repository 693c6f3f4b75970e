import secrets

import pytest
from playwright.sync_api import expect

from tests.support.chromium import chromium
from tests.support.console import Console
from tests.support.gateway import Gateway
from tests.support.pages import sign_in

expect.set_options(timeout=30_000)

POLICY = {
    "prices": {"big-model": {"input": 2, "output": 0}, "small-model": {"input": 0.01, "output": 0}},
    "budgets": [
        {"name": "roomy", "when": {"service": "roomy-*"}, "turns": 40, "tokens": None, "duration": "3h"},
        {"name": "default"},
    ],
    "pools": [{"per": "user.id", "values": "capped-*", "tokens": 1000, "every": "month"}],
    "metadata": {"keys": ["user.id"]},
    "sampling": {"rates": [{"when": {"service": "storm"}, "errors_per_minute": 1, "successes_per_minute": 1}]},
}


@pytest.fixture(scope="module")
def browser():
    """While Playwright runs, its thread can start no event loop, as other tests must."""
    with chromium() as running:
        yield running


@pytest.fixture(scope="session")
def gateway(tmp_path_factory):
    """Tests share it, each with services of its own. It has no admin token in its policy."""
    with Gateway(tmp_path_factory.mktemp("console"), POLICY) as running:
        yield running


@pytest.fixture
def console(gateway):
    return Console(gateway)


@pytest.fixture
def token():
    return secrets.token_hex(12)


@pytest.fixture
def page(browser):
    """It fails the test if a script throws, the content security policy is broken, or anything comes from elsewhere."""
    with browser.new_context(locale="en-GB") as context:
        page, troubles = context.new_page(), []
        page.on("pageerror", troubles.append)
        page.on("dialog", troubles.append)
        page.on("console", lambda line: "Failed to load resource" in line.text or troubles.append(line.text))
        page.on("request", lambda asked: asked.url.startswith("http://127.0.0.1:") or troubles.append(asked.url))
        yield page
        assert troubles == []


@pytest.fixture
def visit(page, gateway):
    """Opens a path of the shared gateway, or a run by its id, signed in."""
    sign_in(page, gateway)
    return lambda path: page.goto(gateway.admin + (f"/runs/{path.hex()}" if isinstance(path, bytes) else path))
