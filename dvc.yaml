# The reproducible work. No stage needs a server or changes the registry.

vars:
  # The two extra directories let `dvc repro` work when no virtual environment is active.
  - run: env PATH="$PATH:.firemlops/bin:.venv/bin" firemlops stage

stages:
  code:
    desc: Writes each stage's settings, with digests of its code and starting weights.
    cmd: ${run} code
    always_changed: true
    params:
      - params.yaml:
    outs:
      - outputs/code:
          cache: false

  validate:
    desc: Checks the data with Great Expectations, then lists each split.
    cmd: ${run} validate
    deps: [data, outputs/code/validate.json]
    outs:
      - outputs/dataset/train.jsonl
      - outputs/dataset/val.jsonl
      - outputs/dataset/test.jsonl

  teacher:
    desc: Trains the teacher, if there is one.
    cmd: ${run} teacher
    deps: [outputs/dataset/train.jsonl, outputs/dataset/val.jsonl, outputs/code/teacher.json]
    outs: [outputs/teacher.pt, outputs/curves/teacher.csv]

  student:
    desc: Distils the student from the teacher and the labels.
    cmd: ${run} student
    deps:
      - outputs/dataset/train.jsonl
      - outputs/dataset/val.jsonl
      - outputs/teacher.pt
      - outputs/code/student.json
    outs: [outputs/student.pt, outputs/curves/student.csv]

  export:
    desc: Writes the ONNX file, checks it against torch and chooses its thresholds on val.
    cmd: ${run} export
    deps: [outputs/student.pt, outputs/dataset/val.jsonl, outputs/code/export.json]
    outs: [outputs/model.onnx]

  evaluate:
    desc: Scores and times the ONNX file on test.
    cmd: ${run} evaluate
    deps: [outputs/model.onnx, outputs/dataset/test.jsonl, outputs/code/evaluate.json]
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
