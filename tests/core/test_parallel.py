import pytest

from firemlops.core.parallel import map_capturing_errors, map_chunks, map_with_prefetch
from firemlops.errors import UserError


def reject_seven(number):
    if number == 7:
        raise UserError("number=7")
    return number


@pytest.mark.parametrize("item_count", [0, 2, 50])
def test_prefetch_is_bounded_and_an_input_error_follows_all_results(item_count):
    consumed, results = [], []

    def generate_items():
        yield from (consumed.append(number) or number for number in range(item_count))
        raise UserError("damaged")

    with pytest.raises(UserError, match="damaged"):
        for result in map_with_prefetch(str, generate_items(), thread_count=2):
            results.append(result)
            assert len(consumed) <= len(results) + 4
    assert results == list(map(str, range(item_count)))


def test_no_result_follows_a_failed_call():
    results = []
    with pytest.raises(UserError, match="number=7"):
        results.extend(map_with_prefetch(reject_seven, range(50), thread_count=2))
    assert results == list(range(7))


@pytest.mark.parametrize(("item_count", "expected"), [(0, []), (3, [3]), (7, [3, 12, 6])])
def test_chunks_keep_their_order(item_count, expected):
    assert list(map_chunks(sum, range(item_count), 3)) == expected


def test_a_captured_error_replaces_only_its_own_result():
    assert map_capturing_errors(reject_seven, range(70)) == [*range(7), "number=7", *range(8, 70)]
