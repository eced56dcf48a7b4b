"""The files in infra/."""

import asyncio
import json
import shlex
import subprocess
from configparser import ConfigParser

import pytest
from helpers import CHECKOUT

from firemlops.core.environment import CONTENT_SECURITY_POLICY
from firemlops.core.yaml_files import read_yaml


def test_the_stack_has_no_default_password_and_publishes_only_on_loopback(tmp_path):
    text = (compose := CHECKOUT / "infra" / "compose.yaml").read_text()
    services = read_yaml(compose)["services"]
    assert all(
        port.startswith("127.0.0.1:") for s in services.values() for port in s.get("ports", ())
    )
    for service in services.values():
        for name, value in service.get("environment", {}).items():
            if any(word in name for word in ("PASSWORD", "SECRET", "AUTH_STRING", "DATABASE_URI")):
                assert ":?run make-env.sh}" in value
    assert ":-" not in text and "PASSWORD" not in str([s.get("command") for s in services.values()])
    words = services["mlflow"]["command"].split()
    hosts = words[words.index("--allowed-hosts") + 1].split(",")
    assert all(host.endswith(":5000") and "*" not in host for host in hosts)
    assert "--disable-security-middleware" not in words

    command = [CHECKOUT / "infra" / "make-env.sh", tmp_path, "remote", tmp_path / "env"]
    subprocess.run(command, check=True)
    original = (tmp_path / "env").read_text()
    assert len({line.split("=")[1] for line in original.splitlines()}) == 9
    assert (tmp_path / "env").stat().st_mode & 0o077 == 0
    assert subprocess.run(command, capture_output=True).returncode
    assert (tmp_path / "env").read_text() == original


def test_compose_builds_each_image_once_and_keeps_its_pages_local():
    services = read_yaml(CHECKOUT / "infra" / "compose.yaml")["services"]
    built_images = [service["image"] for service in services.values() if "build" in service]
    assert sorted(built_images) == ["firemlops-cpu", "firemlops-gpu"]
    for service in services.values():
        if service["image"] in built_images:  # a pull would fetch an unrelated image of that name
            assert service["pull_policy"] == ("build" if "build" in service else "never")
    header = ["--header", f"Content-Security-Policy:{CONTENT_SECURITY_POLICY}"]
    assert shlex.split(services["prefect"]["command"])[-2:] == header
    assert shlex.split(shlex.split(services["mlflow"]["command"])[-1]) == header
    assert services["mongo"]["environment"]["GLIBC_TUNABLES"] == "glibc.pthread.rseq=1"


@pytest.mark.parametrize("name", ["nightly", "up", "worker"])
def test_a_unit_survives_an_oom_kill_and_reads_the_environment_file(name):
    unit = ConfigParser(interpolation=None)
    unit.read(CHECKOUT / "infra" / f"firemlops-{name}.service")
    assert unit["Service"]["OOMPolicy"] == "continue"
    assert unit["Service"]["EnvironmentFile"].removeprefix("-") == "%h/.config/firemlops.env"


@pytest.mark.slow
def test_prefect_makes_a_gpu_job_of_the_kubernetes_template():
    from prefect.client.schemas.objects import FlowRun
    from prefect_kubernetes.worker import KubernetesWorkerJobConfiguration as Configuration

    template = json.loads((CHECKOUT / "infra" / "kubernetes-gpu-pool.json").read_text())
    job = asyncio.run(
        Configuration.from_template_and_values(template, {"gpus": 2}, client=object())
    )
    job.prepare_for_flow_run(FlowRun(flow_id="0" * 32, name="a"))
    (container,) = job.job_manifest["spec"]["template"]["spec"]["containers"]
    assert container["resources"]["limits"]["nvidia.com/gpu"] == 2
    assert container["args"] == ["prefect", "flow-run", "execute"]
