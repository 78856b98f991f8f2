"""The errors and the warning that clippipes raises.

Each takes a single message, so that it keeps its type on the way out of a DataLoader worker. The message is
masked here, so that no caller can forget to.
"""

import errno
import math
import operator
import warnings
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from numbers import Real
from typing import Any

from clippipes.masking import shown


class _Masked(Exception):
    def __init__(self, message: object = "") -> None:
        super().__init__("\n".join(map(shown, str(message).split("\n"))))


class ClipPipesError(_Masked):
    """The base class of every error that clippipes raises on purpose."""


class UsageError(ClipPipesError, ValueError):
    """An argument is wrong, or a pipe's stages are in the wrong order. Also a `ValueError`."""


class DatasetError(ClipPipesError, ValueError):
    """A listing, label file, index or record file cannot be used. Also a `ValueError`."""


class VideoError(ClipPipesError):
    """One video is empty, truncated, damaged or not a video. `on_error` applies to such a bad file."""


class StorageError(ClipPipesError, OSError):
    """Bytes could not be fetched or stored. Also an `OSError`.

    It says nothing about the file's content, so it stops a run whatever `on_error` says. The exception is its
    subclass `MissingFileError`.
    """


class MissingFileError(StorageError, FileNotFoundError):
    """The storage answered that the file does not exist. Also a `FileNotFoundError`.

    A missing video is a bad file, so `on_error` applies.
    """


class FileChangedError(StorageError):
    """A file is no longer the version that was listed, or that earlier reads of it saw."""


class WorkerError(ClipPipesError, RuntimeError):
    """A worker process died."""


class CheckpointError(ClipPipesError, ValueError):
    """A loader state is damaged, or belongs to another run. Also a `ValueError`."""


class ClipPipesWarning(_Masked, UserWarning):
    """The category of every warning that clippipes issues. Also a `UserWarning`."""


BAD_FILE = (VideoError, MissingFileError)
"""The errors that are the fault of one file. Any other stops a run, whatever `on_error` says."""


def cause_of(error: Exception, path: str) -> str:
    """Why the file at `path` is bad, without its location."""
    return (
        "no such file"
        if isinstance(error, MissingFileError)
        else str(error).removeprefix(f"{_Masked(path)}: ")
    )


def check_int(name: str, value: Any, minimum: int = 1) -> None:
    """Refuse an argument that is not a whole number of at least `minimum`."""
    try:
        if not isinstance(value, bool) and operator.index(value) >= minimum:
            return
    except TypeError:
        pass
    raise UsageError(f"{name}={value!r} is not valid: pass a whole number of at least {minimum}")


def check_choice(name: str, value: Any, choices: Collection[Any]) -> None:
    """Refuse an argument that is not one of `choices`."""
    if getattr(value, "ndim", 0) or value not in tuple(choices):
        raise UsageError(f"{name}={value!r} is not valid: pass one of {', '.join(map(repr, choices))}")


def check_callable(name: str, value: Any) -> None:
    if not callable(value):
        raise UsageError(f"{name}={value!r} is not valid: pass a function")


def check_type(name: str, value: Any, kind: Any, example: str) -> None:
    if not isinstance(value, kind):
        raise UsageError(f"{name}={value!r} is not valid: pass {example}")


def is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)


def is_disk_full(error: BaseException) -> bool:
    return getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT)


@contextmanager
def needing_room(folder: object, variable: str) -> Iterator[None]:
    """Name the folder, and the variable that moves it, should it fill up."""
    try:
        yield
    except OSError as error:
        if not is_disk_full(error):
            raise
        raise StorageError(
            f"{folder} is full: free some space, or set {variable} to a folder with more space"
        ) from None


def warn(message: str, stacklevel: int = 1) -> None:
    warnings.warn(ClipPipesWarning(message), stacklevel=stacklevel + 1)
