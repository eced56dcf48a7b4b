"""The assignment of groups to splits and folds, and the restoration of removed splits."""

from collections import Counter, defaultdict

import numpy as np
import pytest
from helpers import build_record
from hypothesis import given
from hypothesis import strategies as st

from firemlops.data.catalog.records import EVALUATION_SPLITS, LABELLED_SPLITS
from firemlops.data.splits.assignment import ImageGroup, assign_folds, assign_splits
from firemlops.data.splits.restoration import restore_splits
from firemlops.data.splits.stratification import count_labels
from firemlops.errors import UserError

SMALL_AREA = 0.005


def generate_groups():
    random = np.random.default_rng(0)
    box_sets = [[], [("fire", 0, 0, 50, 50)], [("smoke", 0, 0, 50, 50)], [("fire", 0, 0, 5, 5)]]
    return [
        [
            build_record(f"{g}-{n}", box_sets[index], "pool", f"{g}")
            for n in range(random.geometric(0.2))
        ]
        for g, index in enumerate(random.choice(4, 300, p=(0.3, 0.4, 0.22, 0.08)))
    ]


def test_splits_are_balanced_for_classes_negatives_and_small_boxes():
    groups = [ImageGroup(new=group) for group in generate_groups()]
    assigned, _ = assign_splits(groups, "source", Counter(pool=1), False, SMALL_AREA)
    total_counts = count_labels(assigned, SMALL_AREA)
    for split, fraction in zip(LABELLED_SPLITS, (0.7, 0.15, 0.15), strict=True):
        counts = count_labels([record for record in assigned if record.split == split], SMALL_AREA)
        assert [counts[key] / total_counts[key] for key in total_counts] == pytest.approx(
            [fraction] * 5, abs=0.02
        )


def test_sources_of_one_group_each_still_fill_val_and_test():
    catalog = []
    for n in range(20):
        groups = [ImageGroup(old=catalog), ImageGroup(new=[build_record(f"{n}", split="pool")])]
        catalog = catalog + assign_splits(groups, f"{n}", Counter(pool=1), False, SMALL_AREA)[0]
    counts = Counter(record.split for record in catalog)
    assert [counts[split] for split in LABELLED_SPLITS] == pytest.approx([14, 3, 3], abs=1)


def test_a_small_source_is_not_consumed_to_fill_the_workspaces_val_and_test():
    old = ImageGroup(old=[build_record(f"old{n}", split="train") for n in range(1000)])
    groups = [old, *(ImageGroup(new=[build_record(f"{n}", split="pool")]) for n in range(40))]
    assigned, _ = assign_splits(groups, "new-site", Counter(pool=40), False, SMALL_AREA)
    counts = Counter(record.split for record in assigned)
    assert [counts[split] for split in LABELLED_SPLITS] == pytest.approx([28, 6, 6], abs=2)


def test_folds_take_whole_groups_in_balance():
    records = [record for group in generate_groups() for record in group]
    fold_by_group, total_counts = (
        assign_folds(records, 5, SMALL_AREA),
        count_labels(records, SMALL_AREA),
    )
    for fold in range(1, 6):
        counts = count_labels(
            [record for record in records if fold_by_group[record.group] == fold], SMALL_AREA
        )
        assert [counts[key] / total_counts[key] for key in total_counts] == pytest.approx(
            [0.2] * 5, abs=0.02
        )
    with pytest.raises(UserError, match="too few for 5 folds"):
        assign_folds(records[:1], 5, SMALL_AREA)


NEW_IMAGE = st.tuples(st.sampled_from("abcdef"), st.sampled_from([*LABELLED_SPLITS, "pool"]))


@given(st.lists(st.tuples(st.lists(NEW_IMAGE, max_size=8), st.booleans()), max_size=4))
def test_no_series_of_imports_trains_on_a_group_that_is_in_val_or_test(imports):
    groups = defaultdict(ImageGroup)
    for number, (new_images, keep_splits) in enumerate(imports):
        for n, (key, split) in enumerate(new_images):
            groups[key].new.append(build_record(f"{key}{number}-{n}", split=split))
        supplied = Counter(split for _, split in new_images)
        assigned, _ = assign_splits(
            list(groups.values()), "source", supplied, keep_splits, SMALL_AREA
        )
        assert len(assigned) == len(new_images)
        for record in assigned:
            groups[record.name[0]].old.append(record)
            groups[record.name[0]].new.clear()
    for group in groups.values():
        assert group.assigned_splits == {"train"} or (
            group.assigned_splits and group.assigned_splits <= EVALUATION_SPLITS
        )
        assert len({record.group for record in group.old}) == 1


def test_a_removed_labelled_image_gets_its_former_split_and_merged_group():
    removed = [
        build_record("a", split="val", group="z"),
        build_record("b", split="val", group="y", joins=("z",)),
        build_record("c", None, "pool"),
    ]
    new = [build_record("a", split="train"), build_record("b", None, "pool"), build_record("c")]
    (restored,), unassigned = restore_splits(new, removed, [])
    assert (restored.name, restored.split, restored.group) == ("a", "val", "y")
    assert restored.joins == ("y", "z") and unassigned == new[1:]


@pytest.mark.parametrize(
    ("former_split", "catalog_split", "expected"),
    [
        ("train", "test", "held"),
        ("val", "train", "held"),
        ("val", "test", "val"),
        ("train", "train", "train"),
    ],
)
def test_a_restored_image_is_held_if_its_sequence_would_leak(former_split, catalog_split, expected):
    catalog = [build_record("b", split=catalog_split, sequence="video")]
    new, removed = [build_record("a", sequence="video")], [build_record("a", split=former_split)]
    (restored,), _ = restore_splits(new, removed, catalog)
    assert restored.split == expected
