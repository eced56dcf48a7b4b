"""Images on which a review found a model's error."""

from helpers import build_record

from firemlops.training.roles import repeat_hard_examples


def test_a_hard_example_is_repeated():
    easy, hard = build_record("easy"), build_record("hard", hard=True)
    assert repeat_hard_examples([easy, hard], 3) == [easy, hard, hard, hard]
