"""The `on_error` policy, shared by the stages that open files."""

from collections.abc import Iterator
from itertools import islice
from typing import Any, Literal, get_args

from clippipes.core.callers import reading_subset
from clippipes.core.failures import Failure, FailureLog, FailureReport
from clippipes.core.map import BatchMap
from clippipes.core.run import Run
from clippipes.core.stage import Stage
from clippipes.errors import UsageError, cause_of, check_choice, check_int
from clippipes.stages.stand_ins import stand_ins_for
from clippipes.storage.local import digest
from clippipes.storage.reader import Location

OnError = Literal["raise", "skip", "replace", "mark"]

_MOST_STAND_INS = 1000  # Bounds the search, since millions of clips may all come from bad files.


class MeetsBadFiles(BatchMap):
    on_error: OnError
    max_failures: int | None
    log: FailureLog
    cut_by: str | None
    """A later stage that holds out the same samples in every epoch. A stand-in could leak one of them."""

    def setup(self) -> None:
        check_choice("on_error", self.on_error, get_args(OnError))
        if self.max_failures is None:
            self.max_failures = max(20, (self.facts.rows or 0) // 20)
        check_int("max_failures", self.max_failures, minimum=0)
        self.before_pass(0)
        self._planned = self.parent  # During a pass, `parent` is only the rest of this rank's share.
        self.declare(logs=(*self.facts.logs, self.log))
        if self.on_error == "skip":
            skips = f"{self.stage_name}(on_error='skip')"
            ends = (
                f"{skips} is a stream: move the call before {self.stage_name}(), or pass on_error='replace'"
            )
            self.declare(stream=self.facts.stream or ends, gaps=True)

    def before_pass(self, workers: int) -> None:
        if self.on_error == "skip":
            self.facts.require_one_rank(
                "on_error='skip'", "pass on_error='replace', or 'mark' for evaluation"
            )
            if self.facts.balanced:
                raise UsageError("on_error='skip' would unbalance the classes: pass on_error='replace'")

    def _candidates(self, item: Any, taken: set[Any], run: Run) -> Iterator[Any]:
        """Candidate stand-ins for `item`, without duplicates."""
        wrapper = "torch's Subset" if reading_subset() else None if self.facts.shuffled else run.cut_by
        if cut_by := self.cut_by or wrapper:
            raise UsageError(
                f"{item.path} cannot be read, and its stand-in could be a sample that {cut_by} leaves out "
                f"later: select the examples before {self.stage_name}(), or pass on_error='mark'. If no "
                "samples are meant to be held out, call shuffle_epochs() first"
            )
        tried = set()
        for other in islice(stand_ins_for(item, self._planned, taken, run), _MOST_STAND_INS):
            if (attempt := (other.file_key, other.index, getattr(other, "clip_index", 0))) not in tried:
                tried.add(attempt)
                yield other

    def _report(self, item: Any, path: str, at: Location, error: Exception, run: Run) -> None:
        """Record a failure. `path` and `at` identify which of the item's files failed."""
        run.stats["failures"] += 1
        file = digest(item.origin.storage.token, at.url, at.offset, at.entry)
        run.report(
            FailureReport(self.log.key, file, Failure(path, cause_of(error, path)), self.max_failures or 0)
        )


def with_cut(stage: Stage, name: str) -> Stage:
    """Copy the chain, setting `cut_by` to record that the later stage `name` drops some samples."""
    if not stage.facts.logs or stage.facts.shuffled:
        return stage
    stage = stage.with_parents(*(with_cut(parent, name) for parent in stage.parents))
    if isinstance(stage, MeetsBadFiles):
        stage.cut_by = f"{name}()"
    return stage
