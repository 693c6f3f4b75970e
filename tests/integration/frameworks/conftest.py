"""One gateway, one model server and one process for each framework serve all the tests here."""

import contextlib
import functools
import os
import subprocess

import pytest

from tests.integration.frameworks.environments import environment_of
from tests.integration.frameworks.model_server import ModelServer
from tests.integration.frameworks.processes import AgentProcess
from tests.integration.frameworks.vercel import build_example
from tests.support.backend import Backend
from tests.support.gateway import Gateway


@pytest.fixture(scope="package")
def shared():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture(scope="package")
def models(shared):
    return shared.enter_context(contextlib.closing(ModelServer()))


@pytest.fixture(scope="package")
def cold(shared):
    return shared.enter_context(contextlib.closing(Backend()))


@pytest.fixture(scope="package")
def gateway(shared, cold, tmp_path_factory):
    """The default budget and one agent's own, a pool for one model, and one restricted field."""
    policy = {
        "workspaces": {"cold": cold.workspace()},
        "budgets": [{"name": "research", "when": {"agent": "researcher"}, "turns": 10}],
        "pools": [{"model": "pooled", "tokens_per_minute": 30_000, "near": "80%"}],
        "scrub": {"paths": [{"path": "$.account.holder.health.diagnosis"}]},
    }
    return shared.enter_context(Gateway(tmp_path_factory.mktemp("gateway"), policy))


@pytest.fixture(scope="package")
def javascript(tmp_path_factory):
    return build_example(tmp_path_factory.mktemp("vercel"))


@pytest.fixture(scope="package")
def agents(shared, gateway, tmp_path_factory, request):
    """The process of the framework named, started when it is first wanted."""

    def start(framework, **options):
        if framework == "vercel":
            command = ["node", request.getfixturevalue("javascript") / "vercel.js", gateway.http]
            return subprocess.Popen(command, env={"PATH": os.environ["PATH"]}, text=True, **options)
        arguments = "-m", "tests.integration.frameworks.agents", framework, gateway.http
        return environment_of(framework).start(*arguments, **options)

    @functools.cache
    def agent(framework):
        process = shared.enter_context(start(framework, stdout=subprocess.PIPE, cwd=tmp_path_factory.mktemp(framework)))
        shared.callback(process.kill)
        return AgentProcess(process)

    return agent
