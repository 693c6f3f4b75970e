"""The image, Compose, Kubernetes and systemd files, each with its validator.

No container or unit is started. Their command lines are run as processes, with their paths moved under a temporary
folder and their addresses to loopback.
"""

import json
import os
import re
import secrets
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from spanward_collector.config.loading import load_policy
from spanward_collector.net.listening import Address, Addresses
from spanward_processors.base.settings import parse_duration
from tests.integration.deploy.validators import DEPLOY, conda_program, kubernetes_validate, node_modules, run
from tests.integration.test_packaging import OFFLINE, new_environment
from tests.support.commands import SPANWARD, spanward
from tests.support.gateway import Gateway, eventually
from tests.support.spans import new_trace, request, root, turns

CHECKOUT = DEPLOY.parent
DOCKERFILE, COMPOSE = DEPLOY / "Dockerfile", DEPLOY / "compose" / "compose.yaml"
MANIFESTS, UNIT = DEPLOY / "kubernetes" / "spanward.yaml", DEPLOY / "systemd" / "spanward.service"
OBJECTS = {one["kind"]: one for one in yaml.safe_load_all(MANIFESTS.read_text())}
POD = OBJECTS["StatefulSet"]["spec"]["template"]["spec"]
POLICIES = {
    "image": (DEPLOY / "policy.yaml").read_text(),
    "compose": (DEPLOY / "compose" / "policy" / "policy.yaml").read_text(),
    "kubernetes": OBJECTS["ConfigMap"]["data"]["policy.yaml"],
}
SECRETS = {f"SPANWARD_{name}": secrets.token_hex() for name in ("SEND_TOKEN", "ADMIN_TOKEN", "SPOOL_KEY")}
BEARER = {"authorization": f"Bearer {SECRETS['SPANWARD_SEND_TOKEN']}"}


def instruction(name):
    """The last of that name in the Dockerfile."""
    return re.findall(rf"^{name} (.*)", DOCKERFILE.read_text().replace("\\\n", ""), re.MULTILINE)[-1]


def setting(name):
    return re.findall(rf"^{name}=(.*)", UNIT.read_text(), re.MULTILINE)


class Rehearsal(Gateway):
    """A gateway that is started by a shipped command line, with `folder` for the root of its file system."""

    def __init__(self, folder, program, arguments, policy, variables):
        super().__init__(folder, environment=variables)
        self.state, self.policy_file = folder / "var/lib/spanward", folder / "etc/spanward/policy.yaml"
        for one in (self.state, self.policy_file.parent):
            one.mkdir(parents=True)
        self.policy_file.write_text(policy)
        self.line = [program, *(re.sub("^/", f"{folder}/", one) for one in arguments)]

    def launch(self):
        line = [re.sub(r"^0\.0\.0\.0:\d+$", "127.0.0.1:0", str(one)) for one in self.line]
        line += [word for flag in ("--grpc", "--http", "--admin") if flag not in line for word in (flag, "127.0.0.1:0")]
        with (self.folder / "log").open("a") as log:
            options = {"cwd": self.state, "env": self.environment | {"HOME": str(self.folder / "no-home")}}
            self.process = subprocess.Popen(line, stdout=log, stderr=log, process_group=0, **options)


@pytest.fixture(scope="module")
def services():
    """As Compose itself reads them."""
    read = run(conda_program("docker-compose"), "--file", COMPOSE, "config", "--format=json", env=SECRETS)
    return json.loads(read)["services"]


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """`spanward`, installed from just the files that .dockerignore lets into the image's build."""
    context = tmp_path_factory.mktemp("context")
    for name in re.findall(r"^!(.*)", (CHECKOUT / ".dockerignore").read_text(), re.MULTILINE):
        (context / name).parent.mkdir(exist_ok=True)
        run("cp", "-a", CHECKOUT / name, context / name)
    assert [one for one in context.rglob("*") if not one.exists()] == [], "a link leads out of the context"
    assert (context / instruction("COPY").split()[0]).is_file()
    programs = new_environment(tmp_path_factory.mktemp("environment"))
    install = re.search(r"pip install .*", DOCKERFILE.read_text())[0]
    run("sh", "-c", f"{programs}/python -m {install} {shlex.join(OFFLINE)} --ignore-installed", cwd=context)
    return programs / json.loads(instruction("ENTRYPOINT"))[0]


def test_the_dockerfile_passes_the_linter_and_runs_as_the_pods_user():
    assert run(node_modules() / ".bin" / "dockerfile-utils", "lint", DOCKERFILE).strip() == ""
    assert instruction("USER") == "{runAsUser}:{runAsGroup}".format_map(POD["securityContext"])
    assert instruction("WORKDIR") == instruction("VOLUME") == POD["containers"][0]["volumeMounts"][0]["mountPath"]


def test_the_manifests_fit_kubernetes_schemas():
    said = run(kubernetes_validate(), "--strict", "--kubernetes-version", "1.33", MANIFESTS)
    assert (said.count("passed"), "WARN" in said) == (len(OBJECTS), False), said


def test_systemd_accepts_the_unit(tmp_path):
    assert shutil.which("systemd-analyze"), "This test needs the package systemd."
    (unit := tmp_path / UNIT.name).write_text(UNIT.read_text().replace("/opt/spanward/bin/spanward", SPANWARD))
    assert run("systemd-analyze", "verify", "--recursive-errors=no", unit) == ""


@pytest.mark.parametrize("name", POLICIES)
def test_a_policy_is_valid_opens_the_images_addresses_and_drains_in_time(name, services, tmp_path, monkeypatch):
    for variable, value in services["spanward"]["environment"].items():
        monkeypatch.setenv(variable, value)
    (file := tmp_path / "policy.yaml").write_text(POLICIES[name])
    assert "is a valid policy" in spanward("check", file).stdout
    policy, line = load_policy(file), json.loads(instruction("CMD"))
    given = [Address.parse(flag, line[line.index(flag) + 1]) for flag in ("--grpc", "--http", "--admin")]
    Addresses(*given).check_access(policy.access)
    assert [one.port for one in given] == [one["containerPort"] for one in POD["containers"][0]["ports"]]
    graces = services["spanward"]["stop_grace_period"], POD["terminationGracePeriodSeconds"], *setting("TimeoutStopSec")
    assert min(map(parse_duration, graces)) >= policy.limits.drain_time + 10


def test_the_images_command_answers_the_probes_and_keeps_an_abort_over_a_restart(built, tmp_path, cleanup):
    line = json.loads(instruction("CMD"))
    gateway, trace = cleanup.enter_context(Rehearsal(tmp_path, built, line, POLICIES["image"], SECRETS)), new_trace()
    for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
        assert gateway.fetch(gateway.admin + POD["containers"][0][probe]["httpGet"]["path"])[0] == 200
    _, *check = json.loads(instruction("HEALTHCHECK").partition("CMD")[2])
    check = [one.replace("4319", gateway.admin.rpartition(":")[2]) for one in check]
    run(sys.executable, *check)

    gateway.send(*turns(trace, 9), root(trace), metadata=tuple(BEARER.items()))
    assert gateway.stop() == 0
    assert subprocess.run([sys.executable, *check], capture_output=True).returncode == 1
    gateway.restart()
    status, reply, _ = gateway.post(f"/v1/checkpoint?trace_id={trace.hex()}&next=model", headers=BEARER)
    assert (status, json.loads(reply)["abort"]["rule"]) == (200, "turns")
    assert "spanward.abort" in run(built, "show", trace.hex(), cwd=gateway.state)
    assert not list(tmp_path.rglob("spool.key"))
    assert not (tmp_path / "no-home").exists()


def test_composes_collector_and_gateway_carry_a_run_to_the_backend(
    built, services, run_collector, new_backend, tmp_path, cleanup
):
    assert all(port["host_ip"] == "127.0.0.1" for one in services.values() for port in one["ports"])
    backend, line = new_backend(), json.loads(instruction("CMD"))
    variables = services["spanward"]["environment"] | {"BACKEND_URL": backend.endpoint}
    gateway = cleanup.enter_context(Rehearsal(tmp_path, built, line, POLICIES["compose"], variables))

    mounted = {one["target"]: Path(one["source"]) for one in services["collector"]["volumes"]}
    first, second = (mounted[one.removeprefix("--config=")] for one in services["collector"]["command"])
    variables = {"SPANWARD_SEND_TOKEN": services["collector"]["environment"]["SPANWARD_SEND_TOKEN"]}
    variables["SPANWARD_GRPC"] = gateway.grpc.removeprefix("http://")
    collector = run_collector(first, yaml.safe_load(second.read_text()), **variables)

    body = request(*turns(trace := new_trace(), 9), root(trace)).SerializeToString()
    assert gateway.fetch(f"{collector.http}/v1/traces", body, {"Content-Type": "application/x-protobuf"})[0] == 200
    eventually(lambda: backend.made(trace, "summary"))
    assert (backend.numbers(trace), len(backend.made(trace, "abort"))) == (list(range(1, 11)), 1)


def test_the_units_commands_start_reload_and_stop_a_gateway(tmp_path, cleanup):
    (_, *line), policy = shlex.split(*setting("ExecStart")), (CHECKOUT / "policies" / "default.yaml").read_text()
    key = {"SPANWARD_SPOOL_KEY": SECRETS["SPANWARD_SPOOL_KEY"]}
    gateway = cleanup.enter_context(Rehearsal(tmp_path, SPANWARD, line, policy, key))
    for reload in setting("ExecReload"):
        here = reload.replace("/opt/spanward/bin/spanward", SPANWARD).replace(" /etc/", f" {tmp_path}/etc/")
        run("sh", "-c", here, env={"MAINPID": str(gateway.process.pid), "PATH": os.defpath})
    eventually(lambda: "reloaded the policy" in gateway.log)
    assert gateway.stop() == 0
    assert (gateway.state / "spool.db").exists()
