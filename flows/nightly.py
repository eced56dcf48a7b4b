"""One iteration of the loop. `firemlops nightly` and the schedule both run this file.

To add a step, call it between the tasks. It can use `run.workspace` and `run.add_warnings`.
"""

from prefect import flow

from firemlops.orchestration import tasks


@flow
def nightly(folder: str = ".") -> tasks.Night:
    with tasks.start_run(folder) as run:
        tasks.pull_commits(run)
        tasks.pull_data(run)
        tasks.collect_verdicts(run)
        tasks.commit_and_push(run, "Collect verdicts and frames")
        tasks.reproduce_pipeline(run)
        tasks.commit_and_push(run, "Retrain and evaluate")
        candidate = tasks.register_candidate(run)
        tasks.gate_candidate(run, candidate)
        tasks.queue_errors(run, candidate)
        tasks.prune_versions(run, candidate)
    return tasks.announce_result(run)
