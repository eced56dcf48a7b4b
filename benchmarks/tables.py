"""Prints results as Markdown tables."""

from collections.abc import Mapping, Sequence
from typing import Any

SCORE_TITLES = ("AP50", "AP", "Image F1", "False alarms", "Small fires missed")


def format_scores(scores: Mapping[str, Any]) -> list[str]:
    """One cell for each of `SCORE_TITLES`."""

    def format_count(metric: str, support_kind: str) -> str:
        support = scores["counts"][support_kind]
        return f"{round(scores[metric] * support)} of {support}" if support else "no case"

    return [
        "{ap50:.3f} ({ap50_low:.2f} to {ap50_high:.2f})".format(**scores),
        f"{scores['ap']:.3f}",
        f"{scores['image_f1']:.3f}",
        format_count("false_alarm_rate", "negatives"),
        format_count("small_miss_rate", "small_boxes"),
    ]


def print_table(titles: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    for cells in (titles, ["---"] * len(titles), *rows):
        print("| " + " | ".join(map(str, cells)) + " |")
