"""The record of videos that could not be read."""

import uuid
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from clippipes.errors import DatasetError, warn
from clippipes.masking import shown


class Failure(NamedTuple):
    """A video that could not be read.

    Attributes:
        path: Its path or URL, without credentials.
        cause: What is wrong with it.
    """

    path: str
    cause: str


class FailureReport(NamedTuple):
    """A failure on its way to the rank's main process."""

    log: str
    file: str
    """Tells files apart, which their masked paths may not."""
    failure: Failure
    budget: int


class FailureLog:
    """Warns of each bad file once, and stops the run when there are more of them than the budget."""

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
                "Run `clippipes check` on the dataset, or raise max_failures"
            )


def record_failure(logs: Sequence[FailureLog], report: FailureReport) -> None:
    """A wrapper keeps a log of its own, the first, for any pipe inside it that could not be seen."""
    next((log for log in logs if log.key == report.log), logs[0]).add(report)
