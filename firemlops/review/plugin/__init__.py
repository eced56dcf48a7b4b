"""The FiftyOne plugin: a panel of one-click verdicts, and the operator that stores them.

A button runs `submit_verdict` in index.js, which calls `give_verdict` with what the browser shows.
"""

from collections import Counter
from typing import Any, get_args

import fiftyone.operators as foo
from fiftyone.operators import types

from firemlops.curation.verdict_rules import give_verdict, restore_state
from firemlops.data.catalog.verdicts import FalseAlarmCause
from firemlops.errors import UserError
from firemlops.review import samples
from firemlops.review.targets import resolve_targets

_SUBMIT_VERDICT = "@firemlops/review/submit_verdict"
_VERDICTS = {
    "fire": "Real fire or smoke",
    "harmless": "Harmless smoke",
    "label_right": "Labels are right",
    "unsure": "Unsure",
    "undo": "Undo",
}
_FALSE_ALARMS = {f"false_alarm:{cause}": cause.title() for cause in get_args(FalseAlarmCause)}


def _store_verdict(ctx: Any, choice: str) -> None:
    if choice not in _VERDICTS | _FALSE_ALARMS:
        raise ValueError(f"choice={choice!r} is not one of {[*_VERDICTS, *_FALSE_ALARMS]}")
    if not ctx.dataset.has_field(samples.BEFORE):
        ctx.ops.notify("This dataset is not a review queue.", variant="warning")
        return
    targets, errors = resolve_targets(ctx)
    if not (targets or errors):
        ctx.ops.notify("Select images or boxes of the review queue first.", variant="warning")
        return
    kind: Any
    cause: Any
    (kind, _, cause), saved_count, unfinished_count = choice.partition(":"), 0, 0
    for sample, boxes in targets:
        state = samples.read_state(sample)
        try:
            if kind == "undo":
                state = restore_state(state)
            else:
                classes = list(ctx.dataset.default_classes)
                state = give_verdict(state, kind, cause or None, classes, boxes)
        except UserError as error:
            errors.append(str(error))
            continue
        samples.write_state(sample, state)
        sample.save()
        saved_count += 1
        unfinished_count += kind not in ("unsure", "undo") and not state.is_reviewed
    message = f"{_VERDICTS.get(choice) or f'False alarm, {cause}'}: {saved_count} saved."
    if unfinished_count:
        message += f" {unfinished_count} still need boxes, or a verdict on the whole image."
    for error_message, count in Counter(errors).items():
        message += f" {count} not saved: {error_message}."
    ctx.ops.notify(message, variant="warning" if errors else "success")
    if ctx.current_sample and not unfinished_count:
        ctx.ops.close_sample()
    ctx.ops.clear_selected_labels()
    ctx.ops.clear_selected_samples()
    ctx.ops.reload_dataset()


class VerdictPanel(foo.Panel):
    @property
    def config(self) -> Any:
        return foo.PanelConfig(
            "firemlops_verdicts", "Verdicts", icon="gavel", surfaces="grid modal"
        )

    def render(self, ctx: Any) -> Any:
        panel = types.Object()
        panel.md(
            "Select images, then click. **Green** boxes are the labels, or in a new frame, a "
            "suggestion. **Magenta** is the champion, and **blue** the candidate. A verdict on an "
            "image says that it holds no other fire or smoke: draw what is missing first.",
            name="help",
        )
        for name, buttons in (("verdicts", _VERDICTS), ("causes", _FALSE_ALARMS)):
            if buttons is _FALSE_ALARMS:
                panel.md("**False alarm**, caused by", name="heading")
            stack = panel.v_stack(name, gap=0.5, align_x="center")
            for index, (choice, title) in enumerate(buttons.items()):
                stack.btn(str(index), title, on_click=_SUBMIT_VERDICT, params={"choice": choice})
        # Centred, since an opened image has its arrows at the sides.
        return types.Property(panel, view=types.GridView(gap=1, pad=1, align_x="center"))


class GiveVerdict(foo.Operator):
    @property
    def config(self) -> Any:
        return foo.OperatorConfig(
            name="give_verdict", label="Give a verdict", unlisted=True, view_target=False
        )

    def execute(self, ctx: Any) -> None:
        _store_verdict(ctx, ctx.params["choice"])


def register(plugin: Any) -> None:
    plugin.register(VerdictPanel)
    plugin.register(GiveVerdict)
