"""Counters for where time and bytes go."""

import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager


class Stats(defaultdict[str, float]):
    """Named sums. Each piece of work fills its own, and one thread adds them up, so none needs a lock."""

    def __init__(self, *_: object) -> None:
        super().__init__(int)

    def add(self, other: Mapping[str, float]) -> None:
        for name, value in other.items():
            self[name] += value

    def drain(self) -> dict[str, float]:
        """Hand over the sums and start again from zero."""
        sums = dict(self)
        self.clear()
        return sums

    @contextmanager
    def timing(self, name: str) -> Iterator[None]:
        began = time.perf_counter()
        try:
            yield
        finally:
            self[name] += time.perf_counter() - began
