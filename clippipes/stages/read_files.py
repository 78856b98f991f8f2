"""`read_ranges` for listed files, with an `on_error` policy for bad files."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from clippipes.core.failures import FailureLog
from clippipes.core.run import Run
from clippipes.errors import BAD_FILE, DatasetError
from clippipes.sources.any_files import File
from clippipes.stages.bad_files import MeetsBadFiles, OnError
from clippipes.stages.read_ranges import Group, ReadRanges


@dataclass(eq=False, repr=False)
class ReadFiles(ReadRanges, MeetsBadFiles):
    on_error: OnError
    max_failures: int | None
    log: FailureLog = field(default_factory=FailureLog, repr=False)
    cut_by: str | None = field(default=None, repr=False)

    def setup(self) -> None:
        ReadRanges.setup(self)
        MeetsBadFiles.setup(self)

    def _results(self, batch: list[Any], group: Group, run: Run) -> Iterator[Any]:
        taken = {sample.file_key for sample in batch if isinstance(sample, File)}
        for sample in batch:
            try:
                done = self._result(sample, group, run.stats)
            except BAD_FILE as error:
                if self.on_error == "raise" or not isinstance(sample, File):
                    raise
                self._report(sample, sample.path, sample.location, error, run)
                if self.on_error == "skip":
                    continue
                done = self._stand_in(sample, taken, run) if self.on_error == "replace" else sample
                done = replace(done, valid=sample.valid and done is not sample, failed=sample.valid)
            run.stats["samples"] += 1
            yield done

    def _stand_in(self, file: File, taken: set[Any], run: Run) -> Any:
        for other in self._candidates(file, taken, run):
            try:
                done = self._result(other, self._start([[other]], run), run.stats)
            except BAD_FILE as error:
                self._report(other, other.path, other.location, error, run)
            else:
                taken.add(other.file_key)
                return done
        raise DatasetError(
            f"{file.path} cannot be read, and no readable file is left to stand in for it: check the "
            "dataset, or pass on_error='mark'"
        )
