"""The record of videos that could not be read."""

import warnings
from collections import Counter
from typing import NamedTuple

from clippipes.errors import ClipPipesWarning, DatasetError


class Failure(NamedTuple):
    """A video that could not be read."""

    path: str
    cause: str


class FailureLog:
    """Warns of each bad file once, and stops the run when there are more than `budget` of them."""

    def __init__(self, budget: int) -> None:
        self._budget = budget
        self._failures: dict[str, Failure] = {}

    @property
    def failures(self) -> list[Failure]:
        return list(self._failures.values())

    def add(self, failure: Failure) -> None:
        if failure.path not in self._failures:
            self._failures[failure.path] = failure
            warnings.warn(f"cannot read {failure.path}: {failure.cause}", ClipPipesWarning, stacklevel=1)
        if len(self._failures) > self._budget:
            causes = Counter(cause.partition(":")[0] for _, cause in self.failures).most_common(3)
            raise DatasetError(
                f"{len(self._failures)} videos could not be read, more than max_failures={self._budget}. "
                f"Commonest causes: {'; '.join(f'{cause} ({count})' for cause, count in causes)}. "
                f"First files: {', '.join(list(self._failures)[:3])}. "
                "Run `clippipes check` on the dataset, or raise max_failures"
            )
