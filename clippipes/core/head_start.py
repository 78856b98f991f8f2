"""Begin the next pass's reading and decoding while this one ends.

The next pass is run, on the loop's thread, only as far as its first decoding stage. That stage takes its
first batches, sets a thread to work on them, and raises `Begun`. The real pass then finds the work done.
"""

from collections import deque
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice
from typing import Any

Batches = Iterator[list[Any]]
Work = Callable[[Batches], Batches]


class Begun(Exception):
    """Ends the trial of a pass."""


class HeadStart:
    def __init__(self) -> None:
        self.is_trial = True
        self.owner: Hashable = None
        """The stage that began it, until that stage takes it over."""
        self.is_current: Callable[[bool], bool] = lambda trusts_remote: False
        """Whether the files that it reads are still as they were when it began."""
        self._rest: Future[Batches] = Future()

    def begin(
        self, owner: Hashable, head: list[list[Any]], is_all: bool, work: Work, pool: ThreadPoolExecutor
    ) -> None:
        """`work` turns batches into results, and looks ahead. It waits if it wants more than `head`."""
        rest = self._rest

        def batches() -> Batches:
            yield from head
            yield from () if is_all else rest.result()

        self.is_trial, self.owner, self._count, self._results = False, owner, len(head), work(batches())
        self._first = pool.submit(list, islice(self._results, 1))

    def take_over(self, batches: Batches) -> Batches:
        """The results for `batches`, which begin with the same `head`."""
        self.owner = None
        deque(islice(batches, self._count), maxlen=0)
        self._rest.set_result(batches)
        first, results = vars(self).pop("_first").result(), vars(self).pop("_results")
        return chain(map(first.pop, [0] * len(first)), results)  # A batch must not outlive its use.

    def cancel(self) -> None:
        self._rest.cancel()
