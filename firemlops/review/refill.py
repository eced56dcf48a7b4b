"""Adds images to a workspace's review queue."""

from collections.abc import Sequence
from contextlib import ExitStack
from fnmatch import fnmatch
from pathlib import Path
from typing import TYPE_CHECKING

from firemlops.core.files import compute_file_sha256, compute_json_digest, write_atomically
from firemlops.curation.mining import Reason, ReviewCandidate
from firemlops.curation.predictions import get_prediction_cache_path, open_prediction_cache
from firemlops.curation.ranking import Ranker
from firemlops.data.catalog.records import Record
from firemlops.errors import UserError
from firemlops.inference.detector import Detector
from firemlops.review import sync
from firemlops.workspace import Workspace
from firemlops.workspace.datasets.embeddings import open_embedding_cache
from firemlops.workspace.datasets.snapshot import load_snapshot

if TYPE_CHECKING:
    from firemlops.review.queue import ReviewQueue

_MAX_REQUESTED = 1000
_TEACHER_INPUT_SCALE = 2


def refill_review_queue(
    workspace: Workspace, model: Path, version: int, candidate_model: Path | None = None
) -> int:
    """Return the number of images queued: none if `model` has already mined the same data."""
    settings, small_area = workspace.params.review, workspace.params.evaluate.small_area
    snapshot = load_snapshot(workspace)
    catalog, verdicts = list(snapshot.catalog.values()), snapshot.verdicts
    images = [(record.sha256, record.boxes) for record in catalog if record.split != "test"]
    inputs = [images, sorted(verdicts), [settings.model_dump(), small_area]]
    digest = compute_json_digest([compute_file_sha256(model), *inputs])
    if sync.read_queue_summary(workspace).get("mined") == digest:
        return 0
    directory = workspace.state / "predictions"
    models = [model, *_export_teacher(workspace, catalog, directory)]
    used_files = {*models, *(get_prediction_cache_path(directory, path) for path in models)}
    for stale_file in {*directory.glob("*.onnx"), *directory.glob("*.sqlite")} - used_files:
        stale_file.unlink()
    embed = open_embedding_cache(workspace).compute_content_vectors
    with sync.open_queue(workspace, snapshot) as queue, ExitStack() as stack:
        contexts = (open_prediction_cache(path, workspace.root, directory) for path in models)
        student, *teachers = map(stack.enter_context, contexts)
        teacher, queued = next(iter(teachers), None), queue.get_queued_hashes(version)
        ranker = Ranker(settings, small_area, student, embed, teacher, verdicts, queued, digest)
        selected = ranker.select_candidates(catalog, [r for r in catalog if r.split == "train"])
        if selected:
            _add_candidates(queue, selected, model, version, candidate_model)
            sync.save_digest_if_synced(queue)
    sync.update_summary(workspace, mined=digest)
    return len(selected)


def enqueue_requested_images(queue: ReviewQueue, pattern: str, model: Path, version: int) -> int:
    """Queue images by name, from any split but `held`. Nothing else queues a test image."""
    matches = [
        record
        for record in queue.snapshot.catalog.values()
        if record.split != "held"
        and (record.name.endswith(pattern) or fnmatch(f"{record.source}/{record.name}", pattern))
    ]
    if not 0 < (count := len(matches)) <= _MAX_REQUESTED:
        raise UserError(f"--add '{pattern}' matches {count} images; expected 1 to {_MAX_REQUESTED}")
    pending = set(queue.get_pending_view().values("sha256"))
    reasons = (Reason("requested", 0, None, "asked for by name"),)
    selected = [ReviewCandidate(r, reasons) for r in matches if r.sha256 not in pending]
    _add_candidates(queue, selected, model, version)
    return len(selected)


def _add_candidates(
    queue: ReviewQueue,
    candidates: Sequence[ReviewCandidate],
    model: Path,
    version: int,
    candidate_model: Path | None = None,
) -> None:
    from firemlops.review import samples, views

    detectors, items = {samples.CHAMPION: Detector(model)}, []
    if candidate_model and candidate_model != model:
        detectors[samples.CANDIDATE] = Detector(candidate_model)
    for candidate in candidates:
        image = queue.workspace.root / candidate.record.path
        items.append((candidate, {field: d.predict(image) for field, d in detectors.items()}))
    queue.add_candidates(items, version)
    embed_records = open_embedding_cache(queue.workspace).compute_content_vectors
    views.refresh_patches(queue.dataset)
    views.refresh_plot(queue.dataset, queue.snapshot.catalog, embed_records)


def _export_teacher(workspace: Workspace, catalog: Sequence[Record], directory: Path) -> list[Path]:
    """Return the teacher's ONNX file for a larger input, if there is a teacher and a pool."""
    params, weights = workspace.params, workspace.get_weights_path("teacher")
    is_enabled = params.review.teacher_frames and params.teacher.model and weights.exists()
    if not (is_enabled and any(record.split == "pool" for record in catalog)):
        return []
    if not (file := directory / f"teacher-{compute_file_sha256(weights)[:20]}.onnx").exists():
        from firemlops.models import zoo
        from firemlops.models.transfer import transfer_weights
        from firemlops.training.onnx_export import export_network

        spec = (teacher := zoo.load_network(weights)).spec
        network = transfer_weights(teacher, spec.classes, _TEACHER_INPUT_SCALE * spec.imgsz).eval()
        val = [record for record in catalog if record.split == "val"]
        settings = params.export.model_copy(update={"false_alarm_budget": None})
        content = export_network(network, val, workspace.root, settings, log_message=lambda _: None)
        write_atomically(file, content)
    return [file]
