"""The Prefect tasks of the nightly flow. Each records its counts and warnings in the run."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import prefect
from prefect.cache_policies import NO_CACHE
from prefect.context import TaskRunContext
from prefect.settings import get_current_settings

from firemlops.core.progress import report_progress, report_step
from firemlops.errors import TransientError, UserError
from firemlops.orchestration.flow_runs import claim_run, get_current_run
from firemlops.orchestration.recovery import recover_interrupted_run
from firemlops.orchestration.retraining import retrain_models
from firemlops.orchestration.summary import RunResult, Summary, post_artifact, post_webhook
from firemlops.registry import promotion, pruning
from firemlops.registry.publishing import publish_registry
from firemlops.registry.register import register_if_new
from firemlops.registry.status_cache import cache_registry_status
from firemlops.registry.store import Version, open_registry
from firemlops.review import sync
from firemlops.review.refill import refill_review_queue
from firemlops.workspace import Workspace, git_sync, versioning
from firemlops.workspace.datasets.inbox_import import import_inbox
from firemlops.workspace.datasets.ingest import recover_sources
from firemlops.workspace.git import resolve_commit
from firemlops.workspace.templates import require_current_templates

Night = RunResult  # the name in workspaces' flows
_RETRY_COUNT = 3
_SCHEDULED_LOCK_TIMEOUT_SECONDS = 1800  # enough for an import to end


class PipelineRun:
    """The state that one run's tasks share. It is no dataclass, which Prefect could copy."""

    outcome: promotion.GateOutcome

    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self.warnings: list[str] = []
        self.verdict_count = self.queued_count = 0

    def add_warnings(self, *warnings: str) -> None:
        for warning in warnings:
            report_progress(detail="see the warning below")
            if warning not in self.warnings:
                self.warnings.append(warning)

    @contextmanager
    def warn_on_error(self, consequence: str) -> Iterator[None]:
        """Turn a `UserError` into a warning, once the task has no retries left for it."""
        try:
            yield
        except UserError as error:
            context = TaskRunContext.get()
            has_retries = context and context.task_run.run_count <= _RETRY_COUNT
            if isinstance(error, TransientError) and has_retries:
                raise
            self.add_warnings(f"{consequence}: {error}")


def define_task[**P, R](title: str) -> Callable[[Callable[P, R]], prefect.Task[P, R]]:
    """Decorate a task that is displayed as `title`, and retried after a `TransientError`."""
    delays: Any = get_current_settings().tasks.default_retry_delay_seconds or [5, 30, 120]
    return lambda function: prefect.Task(
        report_step(title)(function),
        cache_policy=NO_CACHE,  # DVC and the registry decide what is up to date
        retries=_RETRY_COUNT,
        retry_delay_seconds=delays,
        retry_condition_fn=lambda task, task_run, state: isinstance(state.data, TransientError),
    )


@contextmanager
def start_run(directory: str) -> Iterator[PipelineRun]:
    """Lock the workspace, recover from an interrupted run, and announce a failure."""
    run = PipelineRun(workspace := Workspace.find_containing(Path(directory)))
    timeout_seconds = _SCHEDULED_LOCK_TIMEOUT_SECONDS if get_current_run().deployment_id else 0
    try:
        require_current_templates(workspace)
        with workspace.acquire_writer_lock(timeout_seconds):
            claim_run(workspace)
            with recover_interrupted_run(workspace):
                yield run
    except Exception as error:
        with suppress(Exception):  # the first failure is the one to raise
            _post_summary(run, Summary.from_error(run.workspace.params.registry.name, error))
        raise


@define_task("Pull commits")
def pull_commits(run: PipelineRun) -> None:
    """Pull, then read the settings that all later tasks use."""
    try:
        git_sync.pull_commits(run.workspace)
    except TransientError:  # it fails the run, since the remote's gate may be stricter
        raise
    except UserError as error:
        run.add_warnings(f"nothing was pulled from git: {error}")
    run.workspace = run.workspace.with_params(Workspace(run.workspace.root).params)


@define_task("Pull data")
def pull_data(run: PipelineRun) -> None:
    recover_sources(run.workspace)
    versioning.pull_data(run.workspace)


@define_task("Collect verdicts")
def collect_verdicts(run: PipelineRun) -> None:
    """Also import the frames that `detect` has saved. What fails is kept for the next run."""
    with run.warn_on_error("collected frames were not imported"):
        import_inbox(run.workspace)
    with run.warn_on_error("reviews were not collected"):
        run.verdict_count, warnings = sync.sync_if_changed(run.workspace)
        run.add_warnings(*warnings)
    report_progress(detail=f"{run.verdict_count} new")


@define_task("Commit and push")
def commit_and_push(run: PipelineRun, subject: str) -> None:
    """Commit the files that a run manages. What fails is left to the next run."""
    with run.warn_on_error("nothing was committed"):
        if git_sync.commit_managed_files(run.workspace, subject) and (
            inputs := ", ".join(git_sync.list_uncommitted_inputs(run.workspace))
        ):
            run.add_warnings(f"the night's commit reproduces only once you commit {inputs}")
    with run.warn_on_error("not everything was pushed"):
        versioning.push_data(run.workspace)  # first, so that no pushed commit lacks its data
        git_sync.push_commits(run.workspace)


@define_task("Check the pipeline")
def reproduce_pipeline(run: PipelineRun) -> None:
    # The time of the first attempt, so that a retry does not extend the deadline.
    start_time = (context := TaskRunContext.get()) and context.task_run.start_time
    warnings = retrain_models(run.workspace, start_time.timestamp() if start_time else time.time())
    if run.workspace.has_params_file_changed():
        warnings.append("params.yaml was edited during this night; the next night uses the edit")
    run.add_warnings(*warnings)
    report_progress(detail="no stage had to run")  # not displayed after a stage's own line


@define_task("Register")
def register_candidate(run: PipelineRun) -> Version:
    with open_registry(run.workspace) as registry:
        candidate = register_if_new(registry, resolve_commit(run.workspace, "HEAD"))
    report_progress(detail=f"version {candidate.number}")
    return candidate


def gate_candidate(run: PipelineRun, candidate: Version) -> None:
    """Two tasks, since retrying a push must not replace the outcome by `unchanged`."""
    judge_candidate(run, candidate)
    while publish_decision(run):
        judge_candidate(run, candidate)


@define_task("Gate")
def judge_candidate(run: PipelineRun, candidate: Version) -> None:
    with open_registry(run.workspace) as registry:
        run.outcome = promotion.gate_candidate(registry, candidate)
    report_progress(detail=run.outcome.decision)


@define_task("Publish the decision")
def publish_decision(run: PipelineRun) -> bool:
    """Return whether an earlier alias change by another clone has superseded the promotion."""
    number = run.outcome.version
    with run.warn_on_error("the champion and its history were not published"):
        publish_registry(run.workspace, f"Record the judgement of version {number}")
    with open_registry(run.workspace) as registry:
        return run.outcome.decision == "promoted" and promotion.is_superseded(registry, number)


@define_task("Queue for review")
def queue_errors(run: PipelineRun, candidate: Version) -> None:
    """Queue the champion's errors or, until there is a champion, the candidate's."""
    with run.warn_on_error("the review queue was not filled"):
        with open_registry(run.workspace) as registry:
            version = registry.get_champion() or candidate
            onnx_path, candidate_path = map(registry.get_onnx_path, (version, candidate))
        run.queued_count = refill_review_queue(
            run.workspace, onnx_path, version.number, candidate_path
        )
    report_progress(detail=f"{run.queued_count} images")


@define_task("Prune old versions")
def prune_versions(run: PipelineRun, candidate: Version) -> None:
    with run.warn_on_error("old versions were not deleted"), open_registry(run.workspace) as store:
        run.add_warnings(*store.list_warnings())
        pruning.prune_versions(store, candidate)


def announce_result(run: PipelineRun) -> RunResult:
    result = RunResult(
        **asdict(run.outcome),
        verdicts=run.verdict_count,
        queued=run.queued_count,
        warnings=run.warnings,
    )
    with suppress(UserError):
        cache_registry_status(run.workspace)
    _post_summary(run, Summary.from_result(run.workspace.params.registry.name, result))
    return result  # it shares `run.warnings`, which now includes a failure to post


def _post_summary(run: PipelineRun, summary: Summary) -> None:
    post_artifact(summary)
    if block_slug := run.workspace.params.night.webhook:
        notify_webhook(run, block_slug, summary)


@define_task("Send the summary")
def notify_webhook(run: PipelineRun, block_slug: str, summary: Summary) -> None:
    with run.warn_on_error("the summary was not sent"):
        post_webhook(block_slug, summary)
