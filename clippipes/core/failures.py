"""The record of videos that could not be read."""

import uuid
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from clippipes.errors import DatasetError, warn
from clippipes.masking import shown


class Failure(NamedTuple):
    """A bad file, as listed in `Pipe.failures` and `Loader.failures`. It is a named tuple.

    Attributes:
        path: The file's path or URL, without credentials.
        cause: Why the file could not be read.
    """

    path: str
    cause: str


class FailureReport(NamedTuple):
    """A failure, as sent to the rank's main process."""

    log: str
    file: str
    """A unique key for the file. Paths with masked credentials may not be unique."""
    failure: Failure
    budget: int


class FailureLog:
    """Warns once for each bad file, and raises `DatasetError` when there are more than `max_failures`."""

    def __init__(self) -> None:
        self.key = uuid.uuid4().hex
        self.failures: dict[str, Failure] = {}

    def add(self, report: FailureReport) -> None:
        if report.file not in self.failures:
            path, cause = self.failures[report.file] = report.failure
            warn(f"cannot read {shown(path)}: {shown(cause)}")
        if len(self.failures) > report.budget:
            paths, causes = zip(*self.failures.values(), strict=True)
            commonest = Counter(cause.partition(":")[0] for cause in causes).most_common(3)
            raise DatasetError(
                f"{len(paths)} videos could not be read, more than max_failures={report.budget}. "
                f"Commonest causes: {'; '.join(f'{cause} ({count})' for cause, count in commonest)}. "
                f"First files: {', '.join(paths[:3])}. "
                "Run `clippipes check` on the dataset, or increase max_failures"
            )


def record_failure(logs: Sequence[FailureLog], report: FailureReport) -> None:
    """Add `report` to its log. A report from a pipe hidden in a wrapper goes to the wrapper's, `logs[0]`."""
    next((log for log in logs if log.key == report.log), logs[0]).add(report)
