"""`dvc repro` with pinned settings, in a child process that runs firemlops' stages in-process.

This is the adapter for DVC's private `cmd_run`. Every other command of dvc.yaml, such as a user's
stage or one with an edited `vars.run`, runs in a shell as under `dvc repro`.
"""

import os
import pickle
import signal
import subprocess
import sys
import sysconfig
import time
from typing import Any

from firemlops.core.command_environment import apply_command_defaults
from firemlops.core.process_watchdog import terminate_children_on_exit
from firemlops.core.processes import terminate_process_tree
from firemlops.errors import TransientError, UserError
from firemlops.stages.fingerprint import write_fingerprints
from firemlops.stages.runner import FINGERPRINT_STAGE, STAGE_TITLES, run_stage
from firemlops.workspace import Workspace, versioning

_STAGE_COMMAND = 'env PATH="$PATH:.firemlops/bin:.venv/bin" firemlops stage'
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class DeadlineError(UserError):
    def __init__(self) -> None:
        super().__init__(
            "training passed night.deadline_hours in params.yaml, and was stopped. The next night "
            "resumes it, unless its data or settings change"
        )


def list_outdated_stages(workspace: Workspace, *stages: str) -> list[str]:
    """List those of `stages` (by default, all) whose direct inputs or outputs have changed."""
    versioning.link_scripts(workspace)
    write_fingerprints(workspace)
    with versioning.open_dvc(workspace, "status") as repo:
        return sorted(repo.status(list(stages) or ["dvc.yaml"]).keys() - {FINGERPRINT_STAGE})


def reproduce_stages(workspace: Workspace, *stages: str, deadline: float | None = None) -> None:
    """Raise a stage's `UserError` here. `deadline` is a Unix timestamp."""
    if not list_outdated_stages(workspace, *stages):
        return
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", os.defpath)])
    with (
        terminate_children_on_exit() as watchdog_variable,
        subprocess.Popen(
            [sys.executable, "-P", "-u", "-m", __name__],
            cwd=workspace.root,
            env={**os.environ, "PATH": path, **watchdog_variable},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        ) as child,
    ):
        request = pickle.dumps((workspace.root, workspace.params, stages))
        try:
            response, _ = child.communicate(request, deadline and max(deadline - time.time(), 0))
        except BaseException as error:
            terminate_process_tree(child.pid)
            if isinstance(error, subprocess.TimeoutExpired):
                raise DeadlineError from None
            raise
    if response:
        raise pickle.loads(response)
    if child.returncode:  # it crashed or was killed, as for lack of memory
        raise TransientError(f"`dvc repro` exited with status {child.returncode}; see the log")


def _reproduce_in_process(workspace: Workspace, stages: list[str]) -> None:
    from dvc.exceptions import ReproductionError
    from dvc.stage import run as dvc_run
    from dvc.stage.exceptions import StageCmdFailedError

    run_in_shell = dvc_run.cmd_run

    def run_command(stage: Any, dry: bool = False, run_env: Any = None) -> None:
        command, _, name = str(stage.cmd).rpartition(" ")
        # In a shell, this stage would read params.yaml again.
        is_fingerprint_stage = stage.addressing == name == FINGERPRINT_STAGE
        if not (is_fingerprint_stage or (command == _STAGE_COMMAND and name in STAGE_TITLES)):
            return run_in_shell(stage, dry, run_env)
        print(f"Running stage '{stage.addressing}':")
        try:
            run_stage(workspace, name)
        except (UserError, OSError) as error:
            error_type = TransientError if isinstance(error, TransientError) else UserError
            raise error_type(f"the {name} stage stopped: {error}") from None
        if is_fingerprint_stage and workspace.has_params_file_changed():
            stage.deps.clear()  # or dvc.lock would record settings that no stage has read

    dvc_run.cmd_run = run_command
    with versioning.open_dvc(workspace, "repro") as repo:
        try:
            repo.reproduce(stages)
        except ReproductionError as error:
            if isinstance(error.__cause__, StageCmdFailedError):
                raise TransientError(f"{error}: {error.__cause__}") from None
            raise (error.__cause__ or error) from None


def _interrupt_once(*_: object) -> None:
    """Unwind, so that DVC releases its locks. The parent follows Ctrl-C with SIGTERM."""
    for signal_number in _STOP_SIGNALS:
        signal.signal(signal_number, signal.SIG_IGN)
    raise KeyboardInterrupt


def _serve_request() -> None:
    apply_command_defaults()  # a Prefect worker may have started the parent
    root, params, stages = pickle.load(sys.stdin.buffer)
    with os.fdopen(os.dup(sys.stdout.fileno()), "wb") as response:
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
        for signal_number in _STOP_SIGNALS:
            signal.signal(signal_number, _interrupt_once)
        try:
            _reproduce_in_process(Workspace(root).with_params(params), list(stages))
        except UserError as error:
            pickle.dump(error, response)
        except KeyboardInterrupt:
            sys.exit(128 + signal.SIGINT)


if __name__ == "__main__":
    _serve_request()
