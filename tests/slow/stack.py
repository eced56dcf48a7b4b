"""Runs infra/compose.yaml without Docker: its own commands and variables, on free loopback ports.

Only PostgreSQL's and MongoDB's images are emulated, since they have no command there.
"""

import asyncio
import json
import os
import re
import shutil
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import SimpleNamespace

import httpx
from helpers import CHECKOUT, SCRIPTS, build_bare_environment
from nights import QUICK_RETRIES, capture_output_text
from pymongo import MongoClient
from servers import PrefectApi, find_free_port, start_process, wait_until

from firemlops.review.mongod import fetch_mongod_executable, install_conda_packages

PROGRAMS = ["postgresql 18.*", "seaweedfs 4.*", "docker-compose"]
PORTS = {"postgres": 5432, "s3": 8333, "mongo": 27017, "prefect": 4200, "mlflow": 5000, "app": 5151}


class Stack:
    def __init__(self, exit_stack, base, workspace):
        self.exit_stack, self.base = exit_stack, base
        # PostgreSQL refuses to run as root, and other users cannot read pytest's directories.
        self.public_directory = Path(
            exit_stack.enter_context(tempfile.TemporaryDirectory(prefix="firemlops-"))
        )
        self.public_directory.chmod(0o755)
        asyncio.run(install_conda_packages(PROGRAMS, self.public_directory / "programs"))
        self.path = f"{SCRIPTS}:{self.public_directory / 'programs' / 'bin'}:{os.defpath}"
        origin, env_file = workspace.root.parent / "origin.git", base / "stack.env"
        capture_output_text(CHECKOUT / "infra" / "make-env.sh", workspace.root, origin, env_file)
        self.secrets = re.findall(r"=([0-9a-f]{48})$", env_file.read_text(), re.M)
        self.ports = {name: find_free_port() for name in PORTS}
        command = [
            "docker-compose",
            f"--file={CHECKOUT / 'infra' / 'compose.yaml'}",
            "--profile=gpu",
        ]
        command += [f"--env-file={env_file}", "config", "--format=json"]
        self.config = json.loads(
            self._localize_config(capture_output_text(*command, env={"PATH": self.path}))
        )

    def _localize_config(self, text):
        for name, port in PORTS.items():
            text = re.sub(rf"\b{name}:{port}\b", f"127.0.0.1:{port}", text)
        ports = {str(port): str(self.ports[name]) for name, port in PORTS.items()}
        text = re.sub(rf"\b({'|'.join(ports)})\b", lambda match: ports[match[1]], text)
        text = text.replace("/home/firemlops", str(self.base)).replace("=/data", f"={self.base}/s3")
        return text.replace("0.0.0.0", "127.0.0.1")

    def get_environment(self, name, **overrides):
        variables = self.config["services"][name]["environment"]
        return build_bare_environment(PATH=self.path, **QUICK_RETRIES, **variables, **overrides)

    def start(self, name, command=None, extra=(), env=None, **options):
        service = self.config["services"][name]
        (directory := Path(service.get("working_dir", self.base / name))).mkdir(exist_ok=True)
        command, log = [*(command or service["command"]), *extra], self.base / f"{name}.log"
        options = {"cwd": directory, "env": self.get_environment(name, **(env or {}))} | options
        return SimpleNamespace(
            log=log, process=self.exit_stack.enter_context(start_process(command, log, **options))
        )

    def wait_for_http(self, name, path):
        address = f"http://127.0.0.1:{self.ports[name]}{path}"
        wait_until(lambda: httpx.get(address, trust_env=False, timeout=30).is_success, 240, 1)

    def start_postgres(self):
        password = self.get_environment("postgres")["POSTGRES_PASSWORD"]
        data = self.public_directory / "postgres"
        data.mkdir()
        (password_file := self.public_directory / "password").write_text(password)
        user = {"cwd": "/"}
        if os.geteuid() == 0:
            shutil.chown(data, "nobody")
            user["user"] = "nobody"
        env = self.get_environment(
            "postgres", PGPASSWORD=password, PGHOST="127.0.0.1", PGUSER="postgres"
        )
        env["PGPORT"] = str(self.ports["postgres"])
        initdb = ["initdb", data, "--username=postgres", "--auth=scram-sha-256"]
        capture_output_text(*initdb, f"--pwfile={password_file}", env=env, **user)
        options = ["-D", data, "-p", env["PGPORT"], "-h", "127.0.0.1", "-k", ""]
        server = self.start("postgres", ["postgres", *options], **user)
        wait_until(lambda: "ready to accept connections" in server.log.read_text())
        capture_output_text("psql", input=self.config["configs"]["databases"]["content"], env=env)
        self.postgres_environment = env

    def start_mongo(self):
        port, env = self.ports["mongo"], self.get_environment("mongo")
        options = [
            "--auth",
            "--dbpath=.",
            f"--port={port}",
            "--bind_ip=127.0.0.1",
            "--nounixsocket",
        ]
        self.start("mongo", [fetch_mongod_executable(), *options])
        with MongoClient("127.0.0.1", port) as client:
            password = env["MONGO_INITDB_ROOT_PASSWORD"]
            client.admin.command("createUser", "admin", pwd=password, roles=["root"])

    def start_s3(self):
        components = ("master", "volume", "filer")
        port_options = [
            f"-{name}.port{kind}={find_free_port()}"
            for name in components
            for kind in ("", ".grpc")
        ]
        command = ["weed", *self.config["services"]["s3"]["command"], *port_options]
        self.start("s3", [*command, f"-s3.port.grpc={find_free_port()}"])
        self.wait_for_http("s3", "/healthz")
        wait_until(lambda: self.start("buckets").process.wait(120) == 0)


@contextmanager
def run_stack(base, workspace):
    with ExitStack() as exit_stack:
        stack = Stack(exit_stack, base, workspace)
        (base / "auth.ini").write_text(stack.config["configs"]["mlflow-auth"]["content"])
        stack.start_postgres()
        stack.start("prefect")
        stack.start_mongo()
        stack.start_s3()
        assert stack.start("mlflow-schema").process.wait(300) == 0
        stack.start("mlflow")
        stack.wait_for_http("prefect", "/api/health")
        stack.wait_for_http("mlflow", "/health")
        env = stack.get_environment("nights")
        stack.api = PrefectApi(env["PREFECT_API_URL"], env["PREFECT_API_AUTH_STRING"])
        yield stack
