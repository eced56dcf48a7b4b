"""The queue's saved views and App layout. Nothing here writes to a field that a reviewer edits."""

from collections.abc import Mapping
from typing import Any

import fiftyone as fo

from firemlops.curation.mining import REASON_TITLES
from firemlops.curation.selection import EmbedRecords
from firemlops.data.catalog.records import Record
from firemlops.review.samples import BEFORE, CANDIDATE, CHAMPION, REVIEWED, TRUTH

_PENDING_VIEW, _PATCHES_VIEW = "Everything that waits", "Errors, box by box"
_PLOT_KEY, _EVALUATION_KEY = "looks", "eval"
# Each contrasts with flame, smoke and a night sky.
_COLOURS = {TRUTH: "#00e676", CHAMPION: "#ff4dff", CANDIDATE: "#29b6f6", BEFORE: "#ffee58"}
_SIDEBAR_FIELDS = ["why", "count", "name", "split", "camera", "verdict", "cause", "reasons"]


def get_pending_view(dataset: Any) -> Any:
    return dataset.match({"tags": {"$ne": REVIEWED}, "verdict": {"$ne": "unsure"}})


def load_initial_view(dataset: Any) -> Any:
    is_saved = dataset.has_saved_view(_PENDING_VIEW)
    return dataset.load_saved_view(_PENDING_VIEW) if is_saved else get_pending_view(dataset)


def configure_app(dataset: Any) -> None:
    config, pending = dataset.app_config, get_pending_view(dataset)
    fields = [{"path": field, "fieldColor": colour} for field, colour in _COLOURS.items()]
    config.color_scheme = fo.ColorScheme(color_by="field", fields=fields, opacity=0.9)
    config.active_fields = fo.ActiveFields(paths=[TRUTH, CHAMPION, CANDIDATE, "why"])
    groups = {"tags": ["tags", "_label_tags"], "labels": list(_COLOURS), "review": _SIDEBAR_FIELDS}
    other_fields = set(dataset.get_field_schema()).difference(["metadata"], *groups.values())
    config.sidebar_groups = [
        *(fo.SidebarGroupDocument(name=name, paths=paths) for name, paths in groups.items()),
        fo.SidebarGroupDocument(name="metadata", paths=[], expanded=False),
        fo.SidebarGroupDocument(name="other", paths=sorted(other_fields), expanded=False),
    ]
    dataset.save()
    views = {title: pending.match({"reasons": kind}) for kind, title in REASON_TITLES.items()}
    views |= {
        _PENDING_VIEW: pending,
        "Reviewed": dataset.match_tags(REVIEWED).sort_by("last_modified_at", reverse=True),
        "Reviewer was unsure": dataset.match({"verdict": "unsure"}),
    }
    for title, view in views.items():
        dataset.save_view(title, view, overwrite=True)


def refresh_patches(dataset: Any) -> None:
    if len(labelled := get_pending_view(dataset).match({"split": {"$ne": "pool"}})):
        # Against BEFORE: an evaluation writes to both of its fields, and the App may be open.
        dataset.delete_evaluations()
        labelled.evaluate_detections(CHAMPION, BEFORE, _EVALUATION_KEY, progress=False)
        patches = labelled.to_evaluation_patches(_EVALUATION_KEY).match({"type": {"$ne": "tp"}})
        dataset.save_view(_PATCHES_VIEW, patches, overwrite=True)
    elif dataset.has_saved_view(_PATCHES_VIEW):
        dataset.delete_saved_view(_PATCHES_VIEW)


def refresh_plot(dataset: Any, catalog: Mapping[str, Record], embed: EmbedRecords) -> None:
    from fiftyone.brain import compute_visualization

    rows = zip(*get_pending_view(dataset).values(["id", "sha256"]), strict=True)
    records = {sample_id: catalog[sha256] for sample_id, sha256 in rows if sha256 in catalog}
    if len(records) > 2:
        if dataset.has_brain_run(_PLOT_KEY):
            dataset.delete_brain_run(_PLOT_KEY)
        options = {"method": "pca", "brain_key": _PLOT_KEY, "progress": False}
        view = dataset.select(list(records), ordered=True)
        compute_visualization(view, embeddings=embed([*records.values()]), **options)


def build_layout() -> Any:
    """Return the sample grid, with the verdict panel beside it."""
    panels = [fo.Panel(type="Samples", pinned=True), fo.Panel(type="firemlops_verdicts")]
    spaces = [fo.Space(children=[panel], active_child=panel.component_id) for panel in panels]
    return fo.Space(children=spaces, orientation="horizontal", sizes=[0.78, 0.22])
