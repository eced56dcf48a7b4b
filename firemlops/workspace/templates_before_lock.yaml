# The templates of the workspaces that have no template.lock, as merge bases. Do not edit.
.dvcignore:
  - |
    /.firemlops/
    /.venv/
    /data/README.md
    *.partial
    .DS_Store
.gitignore:
  - |
    /.firemlops/
    /.venv/
    /firemlops-demo*/
    /data/sources/collected/
    /data/verdicts/
    /outputs/
    /start/
    /infra/.env
    /dvc_plots/
    /dist/
    __pycache__/
    .*_cache/
    .hypothesis/
    *.partial
data/README.md:
  - |
    # Data

    DVC versions what is here; git holds only the `.dvc` pointers.

    | Path | Holds | Written by |
    | --- | --- | --- |
    | `sources/NAME/` | One source's images, and `images.jsonl` with their labels and splits | `firemlops import PATH` |
    | `verdicts/` | Reviewers' labels, a file for each sync, never rewritten | `firemlops review --sync`, and each night |
  - |
    # Data

    DVC versions what is here; git holds only the `.dvc` pointers.

    | Path | Holds | Written by |
    | --- | --- | --- |
    | `sources/NAME/` | One source's images, `images.jsonl` with their labels and splits, and `source.json` with its import options | `firemlops import PATH` |
    | `removed/TIME-NAME/` | The splits of a removed source, which later imports respect | `firemlops remove NAME` |
    | `verdicts/` | Reviewers' labels, a file for each sync, never rewritten | `firemlops review --sync`, and each night |
dvc.yaml:
  - |
    # The reproducible work. No stage needs a server or changes the registry.

    vars:
      # The two extra folders let `dvc repro` work when no virtual environment is active.
      - run: env PATH="$PATH:.firemlops/bin:.venv/bin" firemlops stage

    stages:
      code:
        desc: Links to the modules and starting weights that each stage uses, so that DVC sees them change.
        cmd: ${run} code
        outs:
          - outputs/code:
              cache: false

      validate:
        desc: Checks the data with Great Expectations, then lists each split.
        cmd: ${run} validate
        deps: [data, outputs/code/validate]
        params: [classes, checks, gate, evaluate.small_area]
        outs:
          - outputs/dataset/train.jsonl
          - outputs/dataset/val.jsonl
          - outputs/dataset/test.jsonl

      teacher:
        desc: Trains the teacher, if there is one.
        cmd: ${run} teacher
        deps: [outputs/dataset/train.jsonl, outputs/dataset/val.jsonl, outputs/code/teacher]
        params: [classes, train, teacher]
        outs: [outputs/teacher.pt, outputs/curves/teacher.csv]

      student:
        desc: Distils the student from the teacher and the labels.
        cmd: ${run} student
        deps:
          - outputs/dataset/train.jsonl
          - outputs/dataset/val.jsonl
          - outputs/teacher.pt
          - outputs/code/student
        params: [classes, train, student]
        outs: [outputs/student.pt, outputs/curves/student.csv]

      export:
        desc: Writes the ONNX file, checks it against torch and chooses its thresholds on val.
        cmd: ${run} export
        deps: [outputs/student.pt, outputs/dataset/val.jsonl, outputs/code/export]
        params: [export]
        outs: [outputs/model.onnx]

      evaluate:
        desc: Scores and times the ONNX file on test.
        cmd: ${run} evaluate
        deps: [outputs/model.onnx, outputs/dataset/test.jsonl, outputs/code/evaluate]
        params: [evaluate]
        outs: [outputs/curves/precision_recall.csv]
        metrics:
          - metrics.json:
              cache: false

    plots:
      - Val AP50 by epoch:
          x: epoch
          y:
            outputs/curves/teacher.csv: val_ap50
            outputs/curves/student.csv: val_ap50
      - Training loss by epoch:
          x: epoch
          y:
            outputs/curves/teacher.csv: loss
            outputs/curves/student.csv: loss
      - Precision against recall on test:
          x: recall
          y:
            outputs/curves/precision_recall.csv: precision
flows/nightly.py:
  - |
    """One turn of the loop. `firemlops nightly` and the schedule run this very file."""

    from pathlib import Path

    from prefect import flow

    from firemlops.ops import tasks
    from firemlops.workspace import Workspace


    @flow
    def nightly(folder: str = ".") -> tasks.Night:
        workspace = Workspace.containing(Path(folder))
        with tasks.one_night(workspace):
            warnings = tasks.pull_commits(workspace)
            tasks.pull_data(workspace)
            verdicts, sync_warnings = tasks.collect_verdicts(workspace)
            # A day's review is safe before the training starts.
            warnings += sync_warnings + tasks.save(workspace, "Collect verdicts and frames")
            warnings += tasks.reproduce(workspace)
            warnings += tasks.save(workspace, "Retrain and evaluate")
            candidate = tasks.register(workspace)
            outcome = tasks.gate(workspace, candidate)
            queued, queue_warnings = tasks.queue_errors(workspace, candidate)
            warnings += queue_warnings + tasks.prune(workspace, candidate)
        night = tasks.Night(
            decision=outcome.decision,
            version=outcome.version,
            reasons=outcome.reasons,
            verdicts=verdicts,
            queued=queued,
            warnings=warnings,
            report=outcome.report,
        )
        return tasks.announce(workspace, night)
