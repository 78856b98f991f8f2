"""Prefetch: start work early, and yield the results in order."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")


def look_ahead(started: Iterable[T], is_enough: Callable[[deque[T]], bool]) -> Iterator[T]:
    """Yield from `started`, whose iteration starts work, whenever `is_enough` work is in flight.

    An error met while prefetching is raised only after the items before it have been yielded.
    """
    waiting: deque[T] = deque()
    started, failure = iter(started), None
    while True:
        try:
            waiting.append(next(started))
        except StopIteration:
            break
        except Exception as error:
            failure = error
            break
        while waiting and is_enough(waiting):
            yield waiting.popleft()
    while waiting:
        yield waiting.popleft()
    if failure is not None:
        raise failure
