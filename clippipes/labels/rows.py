"""What every label format is read into, and the notes gathered on the way to a catalog."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import islice

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from clippipes.errors import DatasetError, warn
from clippipes.labels.roles import Columns, Unsettled
from clippipes.masking import redact
from clippipes.storage.store import Storage


@dataclass(frozen=True)
class Query:
    """What the caller asks of a label file, and the storage where the files beside it are."""

    storage: Storage
    split: str | None
    fold: int | None
    classes: list[str] | None
    columns: Columns = field(default_factory=dict)
    is_source: bool = False
    """Whether the rows themselves say where the videos are, with no listing to match them to."""
    records: str | None = None
    may_mix: bool = False
    """Whether several splits may be listed together."""
    needs_one_split: bool = False
    """Whether a column of several splits is refused too. Other callers can still filter by it."""
    implied: Columns = field(default_factory=dict)
    """Roles that the dataset's layout fixes. They overrule `columns`, and no message shows them."""
    finds: Callable[["Rows"], bool] = lambda rows: True
    """Whether rows name videos that are there."""
    is_split_named: bool = False
    """Whether the files were chosen for `split` by their names, so that they need no column for it."""
    is_shard: bool = False
    """Whether they are a part of a table, which may lack some of its classes."""
    is_trial: bool = False
    """Whether the rows are read only to try advice on them."""


@dataclass(frozen=True)
class Rows:
    """Examples as a file states them: labels are still text, and no row has met its video."""

    origin: str
    """The URL of the file, or of the folder of files, that they come from."""
    keys: pa.Array
    """Each row's path, or with `by_id` its file's name without folder or suffix."""
    labels: pa.Array
    """Text or null. A list of labels is written as JSON."""
    where: Callable[[int], str]
    """A row's file and line, for messages."""
    columns: dict[str, pa.Array] = field(default_factory=dict)
    """Any of the catalog's columns for segments, and its `extras`."""
    wanted: NDArray[np.bool_] | None = None
    """The rows of the chosen split. The others still give their classes, and account for their files."""
    classes: Sequence[str] | None = None
    """The order of the classes, where the format fixes one."""
    names_only: bool = False
    """Whether a label is one name, however much it looks like a number or a list."""
    plural: bool = False
    """Whether the label column's own name promises several labels."""
    by_id: bool = False
    short_keys: pa.Array | None = None
    """Ids to try where `keys` find no file."""
    other_reading: Callable[[], "Rows"] | None = None
    """The same file read another way, for where no key finds a file."""
    taken: Columns = field(default_factory=dict)
    """The column that was taken for each role."""
    frame_counts: pa.Array | None = None
    """As a list of frame folders states them."""
    advise: Callable[[Unsettled], DatasetError] = lambda error: DatasetError(error)
    """The error to raise for a doubt about these rows."""

    @property
    def has_labels(self) -> bool:
        return bool(self.labels.null_count < len(self.labels))


@dataclass
class Notes:
    """Doubts about a dataset that do not stop it loading, unless `strict`."""

    strict: bool = False
    messages: list[str] = field(default_factory=list)
    empty_segments: int = 0
    """How many were left out for being empty or reversed."""

    def add(self, message: str) -> None:
        self.messages.append(redact(message))

    def report(self) -> list[str]:
        """Give one warning, or with `strict` one error, that covers them all."""
        if self.messages and self.strict:
            raise DatasetError("\n".join(self.messages))
        if self.messages:
            warn("\n".join(self.messages), stacklevel=2)
        return self.messages


def strings(values: Iterable[str | None]) -> pa.Array:
    try:
        return pa.array(values, pa.string())
    except UnicodeEncodeError as error:
        raise DatasetError(
            f"{error.object!a}: this name is not valid UTF-8; rename it, or use a UTF-8 locale"
        ) from None


def at_lines(url: str, lines: Sequence[int] | NDArray[np.int64], unit: str = "line") -> Callable[[int], str]:
    return lambda row: f"{redact(url)}, {unit} {lines[row]}"


def examples(values: Iterable[object], most: int = 3) -> str:
    shown = [redact(repr(value))[:200] for value in islice(values, most + 1)]
    return ", ".join(shown[:most]) + (", ..." if len(shown) > most else "")
