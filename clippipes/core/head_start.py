"""Begin the next pass's reading and decoding while this one ends.

A trial of the next pass runs on the loop's thread, as far as the first decoding stage. That stage takes its
first batches, submits them to a thread, and raises `Begun`. The real pass then takes over the results.
"""

from collections import deque
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice
from typing import Any

Batches = Iterator[list[Any]]
Work = Callable[[Batches], Batches]


class Begun(Exception):
    """Raised to end a trial pass."""


class HeadStart:
    def __init__(self) -> None:
        self.is_trial = True
        self.owner: Hashable = None
        """The stage that began the head start, until that stage calls `take_over`."""
        self.is_current: Callable[[bool], bool] = lambda trusts_remote: False
        """Returns whether the files being read are unchanged since the head start began."""
        self._rest: Future[Batches] = Future()

    def begin(
        self, owner: Hashable, head: list[list[Any]], is_all: bool, work: Work, pool: ThreadPoolExecutor
    ) -> None:
        """Start `work`, which turns batches into results, on the batches in `head`.

        If `work` prefetches past `head`, it blocks until `take_over`. `is_all` means that no batches follow.
        """
        rest = self._rest

        def batches() -> Batches:
            yield from head
            yield from () if is_all else rest.result()

        self.is_trial, self.owner, self._count, self._results = False, owner, len(head), work(batches())
        self._first = pool.submit(list, islice(self._results, 1))

    def take_over(self, batches: Batches) -> Batches:
        """The results for `batches`, which must begin with the `head` that was passed to `begin`."""
        self.owner = None
        deque(islice(batches, self._count), maxlen=0)
        self._rest.set_result(batches)
        first, results = vars(self).pop("_first").result(), vars(self).pop("_results")
        return chain(map(first.pop, [0] * len(first)), results)  # Keep no reference to a yielded batch.

    def cancel(self) -> None:
        self._rest.cancel()
