"""Ordered maps over a thread pool."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import batched, chain

from tqdm import tqdm

from ..errors import UserError
from .environment import get_usable_core_count


def map_chunks[Item, Result](
    function: Callable[[Sequence[Item]], Result], items: Sequence[Item], size: int, title: str = ""
) -> Iterator[Result]:
    """Yield a result for each `size` items, in order. A `title` adds a progress bar."""
    chunks = list(batched(items, size, strict=False))
    with ThreadPoolExecutor(get_usable_core_count()) as executor:
        results, disable = executor.map(function, chunks), None if title else True
        yield from tqdm(results, title, len(chunks), unit_scale=size, leave=False, disable=disable)


def map_with_prefetch[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], thread_count: int
) -> Iterator[Result]:
    """Yield the results in order, reading at most `2 * thread_count` items ahead.

    A `UserError` from `items` is raised only after the results of all items before it.
    """
    input_errors = []

    def read_items() -> Iterator[Item]:
        try:
            yield from items
        except UserError as error:  # `Executor.map` would cancel the buffered tasks
            input_errors.append(error)

    with ThreadPoolExecutor(thread_count) as executor:
        yield from executor.map(function, read_items(), buffersize=2 * thread_count)
    if input_errors:
        raise input_errors[0]


def call_capturing_error[Item, Result](
    function: Callable[[Item], Result], item: Item
) -> Result | str:
    """Return `function(item)`, or the message of its `UserError`."""
    try:
        return function(item)
    except UserError as error:
        return str(error)


def map_capturing_errors[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item]
) -> list[Result | str]:
    """Apply `call_capturing_error` in chunks, as a task for each small file costs too much."""
    chunks = map_chunks(lambda chunk: [call_capturing_error(function, x) for x in chunk], items, 32)
    return list(chain.from_iterable(chunks))
