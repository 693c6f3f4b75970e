"""Spanward installed as users install it, and run away from the checkout. Nothing is downloaded."""

import re
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from tests.support.console import Console
from tests.support.gateway import Gateway, eventually
from tests.support.spans import new_trace, root, turns

CHECKOUT = Path(__file__).parents[2]
OFFLINE = ("--quiet", "--no-index", "--no-deps", "--no-build-isolation", "--no-cache-dir")


def run(*command, cwd):
    return subprocess.run(command, cwd=cwd, stdout=subprocess.PIPE, text=True, check=True).stdout


def build(target, folder):
    run(sys.executable, "-m", "hatchling", "build", "--target", target, "--directory", folder / "dist", cwd=CHECKOUT)
    [built] = (folder / "dist").iterdir()
    return built


def wheel(folder):
    return build("wheel", folder)


def sdist(folder):
    return build("sdist", folder)


def git_url(folder):
    """A new repository with the checkout's files as they are now, committed or not."""
    repository = folder / "spanward.git"
    run("git", "init", "--quiet", "--bare", repository, cwd=folder)
    git = ("git", f"--git-dir={repository}", f"--work-tree={CHECKOUT}")
    author = ("-c", "user.name=Test", "-c", "user.email=test@example.com")
    run(*git, "add", "--all", cwd=CHECKOUT)
    run(*git, *author, "commit", "--quiet", "--no-verify", "--no-gpg-sign", "--message=Snapshot", cwd=CHECKOUT)
    return f"git+{repository.as_uri()}"


def new_environment(folder):
    """It borrows our libraries. Python skips the .pth files among them, and so our editable install."""
    venv.create(folder, symlinks=True)
    [site_packages] = folder.glob("lib/*/site-packages")
    (site_packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    return folder / "bin"


@pytest.mark.parametrize("package", [wheel, sdist, git_url])
def test_an_installed_gateway_serves_with_a_preset_and_the_console(package, tmp_path, cleanup):
    programs = new_environment(tmp_path / "environment")
    python, spanward = programs / "python", programs / "spanward"
    run(python, "-m", "pip", "install", *OFFLINE, "--ignore-installed", package(tmp_path), cwd=tmp_path)

    where = run(python, "-c", "import spanward_collector as it; print(it.__path__[0])", cwd=tmp_path)
    installed = Path(where.strip())
    assert installed.is_relative_to(tmp_path)
    assert presets(installed) == presets(CHECKOUT)

    gateway = Gateway(tmp_path)
    gateway.policy_file = "conversation"
    cleanup.callback(gateway.kill)
    gateway.start([spanward], cwd=tmp_path)
    trace = new_trace()
    assert gateway.checkpoint(trace, "model", *turns(trace, 9))["abort"] is None  # The default stops at eight.
    gateway.send(root(trace, error="wrote to jane.doe@example.com"))
    show = (spanward, "show", trace.hex(), "--data", gateway.data)
    eventually(lambda: b"<EMAIL_ADDRESS>" in subprocess.run(show, cwd=tmp_path, capture_output=True).stdout)

    assert "<EMAIL_ADDRESS>" in Console(gateway).run(trace)["why"][0]["sentence"]
    for page in ("/", "/docs/alerts", "/docs/findings"):
        status, html, _ = gateway.fetch(gateway.admin + page, headers=Console(gateway).headers)
        files = re.findall(r"/static/[^\"]+", html.decode())
        assert (status, {gateway.fetch(gateway.admin + file)[0] for file in files}) == (200, {200})
    assert gateway.fetch(f"{gateway.admin}/docs/images/console.png")[0] == 200
    assert len(Console(gateway).ask("demo", {})[1]["runs"]) == 4


def presets(folder):
    return {file.name: file.read_text() for file in (folder / "policies").glob("*.yaml")}
