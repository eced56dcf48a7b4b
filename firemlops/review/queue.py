"""The review queue as a persistent FiftyOne dataset."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import fiftyone as fo

from firemlops.curation import queue_rules
from firemlops.curation.mining import ReviewCandidate, convert_to_boxes
from firemlops.data.catalog.builder import DataSnapshot
from firemlops.data.catalog.records import Record
from firemlops.data.catalog.verdicts import ReviewAnnotation, list_verdict_files
from firemlops.errors import UserError
from firemlops.inference.detections import Detections
from firemlops.review import fiftyone_internals, samples, views
from firemlops.review.labels import convert_to_fiftyone_label, convert_to_fiftyone_predictions
from firemlops.review.samples import BEFORE, CHAMPION, REVIEWED, TRUTH, VALUE_FIELDS
from firemlops.review.schema import migrate_dataset
from firemlops.workspace import Workspace

_DEFERRED, _OWNER = "deferred_verdicts", "workspace"  # keys of the dataset's `info`


class UnsyncedReviews(NamedTuple):
    verdicts: list[ReviewAnnotation]
    fingerprints: dict[str, str | None]  # by sample id
    warnings: list[str]  # one for each invalid sample


class ReviewQueue:
    def __init__(
        self, name: str, workspace: Workspace, snapshot: DataSnapshot, owner: str | None = None
    ) -> None:
        """`owner` identifies the workspace in a database that unrelated workspaces may share."""
        info = fo.load_dataset(name).info if owner and fo.dataset_exists(name) else {}
        if owner and info.get(_OWNER, owner) != owner:
            name = f"{name}-{owner[:8]}"
        self.workspace, self.snapshot = workspace, snapshot
        self.classes, self.is_new = list(workspace.params.classes), not fo.dataset_exists(name)
        self.dataset = fo.Dataset(name, persistent=True) if self.is_new else fo.load_dataset(name)
        self.dataset.reload()
        migrate_dataset(self.dataset, workspace, snapshot)
        if owner and _OWNER not in self.dataset.info:
            self.dataset.info[_OWNER] = owner
            self.dataset.save()
        self._update_file_paths()
        self._enable_box_editing()

    def get_pending_view(self) -> Any:
        return views.get_pending_view(self.dataset)

    def get_storage_names(self) -> dict[str, str]:
        collection = fiftyone_internals.get_collection_name(self.dataset)
        return {"database": fo.config.database_name, "collection": collection}

    def build_summary(self) -> dict[str, Any]:
        """`images` has the `sha256` and the first reason of each pending sample."""
        rows = zip(*self.get_pending_view().values(["sha256", "reasons"]), strict=True)
        images = [(sha256, reasons[0] if reasons else None) for sha256, reasons in rows]
        kinds = Counter(kind for _, kind in images if kind)
        return {"waiting": len(images), "kinds": dict(kinds), "images": images}

    def get_queued_hashes(self, model_version: int) -> set[str]:
        """Return the images that are not yet reviewed and synced, or that this model queued."""
        is_finished = {"tags": REVIEWED, "synced_labels": {"$ne": None}}
        query = {"$or": [{"$nor": [is_finished]}, {"model_version": model_version}]}
        return set(self.dataset.match(query).values("sha256"))

    def add_candidates(
        self, items: Iterable[tuple[ReviewCandidate, Mapping[str, Detections]]], model_version: int
    ) -> None:
        """Each item has the image's alarms by field: `CHAMPION`, and optionally `CANDIDATE`."""
        context, new_samples = self._build_context(), []
        for candidate, alarms in items:
            record, reasons, count = candidate.record, candidate.reasons, candidate.image_count
            boxes, size = convert_to_boxes(alarms[CHAMPION]), (record.width, record.height)
            state = queue_rules.create_state(record.sha256, context, model_version, boxes, reasons)
            sample = fo.Sample(
                filepath=str(self.workspace.root / record.path),
                metadata=fo.ImageMetadata(width=record.width, height=record.height),
                reasons=[reason.kind for reason in reasons],
                why="; ".join(r.text for r in reasons) + f" ({count} images)" * (count > 1),
                count=count,
                **{f: samples.serialize_value(f, getattr(state, f)) for f in VALUE_FIELDS},
                **{f: convert_to_fiftyone_label(getattr(state, f), *size) for f in (TRUTH, BEFORE)},
                **{f: convert_to_fiftyone_predictions(alarms[f], record) for f in alarms},
            )
            new_samples.append(sample)
        self.dataset.add_samples(new_samples, progress=False)

    def simulate_review(self, labelled: Iterable[Record]) -> None:
        """Set the boxes of each pending image to those in `labelled`, and tag it as reviewed."""
        records = {record.sha256: record for record in labelled}
        for sample in self.get_pending_view().iter_samples(autosave=True, progress=False):
            if record := records.get(sample.sha256):
                size = record.width, record.height
                sample[TRUTH] = convert_to_fiftyone_label(record.boxes or (), *size)
                sample.tags.append(REVIEWED)

    def find_unsynced(self) -> UnsyncedReviews:
        deferred = map(ReviewAnnotation.model_validate_json, self.dataset.info.get(_DEFERRED, []))
        result, context = UnsyncedReviews(list(deferred), {}, []), self._build_context()
        for sample in self.dataset.view():  # unlike the dataset, a view caches no samples
            try:
                if row := queue_rules.find_unsynced_verdict(samples.read_state(sample), context):
                    verdict, result.fingerprints[sample.id] = row
                    result.verdicts.append(verdict)
            except UserError as error:
                result.warnings.append(f"{sample.name} was not synced: {error}")
        return result

    def mark_synced(self, fingerprints: Mapping[str, str | None], file_name: str | None) -> None:
        file_names = dict.fromkeys(fingerprints, file_name)
        for field, values in {"synced_labels": fingerprints, "synced_file": file_names}.items():
            self.dataset.set_values(field, values, key_field="id", skip_none=False)
        if self.dataset.info.pop(_DEFERRED, None):
            self.dataset.save()

    def apply_undo(self, verdicts: Mapping[str, ReviewAnnotation | None], file_name: str) -> None:
        """Show the `verdicts` that the undo in `file_name` reactivated, on the latest samples."""
        view = self.dataset.match({"sha256": {"$in": list(verdicts)}, "synced_file": {"$ne": None}})
        for sha256, sample in {sample.sha256: sample for sample in view}.items():
            state, verdict = samples.read_state(sample), verdicts[sha256]
            state = queue_rules.apply_sync_undo(state, verdict, self.classes, file_name)
            samples.write_state(sample, state)
            sample.save()

    def reconcile_samples(self) -> bool:
        """Update the samples to agree with `snapshot`. Return whether any was deleted or reset."""
        dataset, context, is_changed = self.dataset, self._build_context(), False
        for sample_id, *values in zip(*dataset.values(["id", *VALUE_FIELDS]), strict=True):
            if not queue_rules.needs_reconciliation(samples.parse_state(values), context):
                continue
            state = samples.read_state(sample := dataset.select(sample_id).first())
            repeats = self.get_pending_view().match({"sha256": state.sha256}).exclude(sample_id)
            result = queue_rules.reconcile_state(state, context, is_repeat=len(repeats) > 0)
            is_changed |= result.is_replaced
            if verdict := result.deferred_verdict:  # saved first, so that a kill cannot lose it
                dataset.info.setdefault(_DEFERRED, []).append(verdict.model_dump_json())
                dataset.save()
            if result.state:
                samples.write_state(sample, result.state)
                sample.filepath = str(self.workspace.root / result.state.path)
                sample.save()
            else:
                dataset.delete_samples(sample_id)
        if is_changed:
            views.refresh_patches(dataset)
        return is_changed

    def _build_context(self) -> queue_rules.QueueContext:
        file_names = {file.name for file in list_verdict_files(self.workspace.verdicts)}
        return queue_rules.QueueContext(self.snapshot, self.classes, file_names)

    def _enable_box_editing(self) -> None:
        """The App edits only fields that have an active schema. It offers the schema's classes."""
        if self.dataset.default_classes != self.classes:
            schema = {"type": "detections", "component": "dropdown", "classes": self.classes}
            self.dataset.update_label_schema(TRUTH, schema | {"attributes": []})
            self.dataset.activate_label_schemas(TRUTH)
            self.dataset.default_classes = self.classes
            self.dataset.save()

    def _update_file_paths(self) -> None:
        """FiftyOne stores absolute paths, which are wrong once the workspace has moved."""
        if self.dataset.info["root"] != str(root := self.workspace.root):
            paths = [str(root / path) for path in self.dataset.values("path")]
            self.dataset.set_values("filepath", paths)
            self.dataset.info["root"] = str(root)
            self.dataset.save()
