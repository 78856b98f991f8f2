"""Find the training split beside a held-out one, and number the held-out classes as it does."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from fnmatch import fnmatchcase
from itertools import pairwise

from clippipes.containers.members import is_archive
from clippipes.errors import DatasetError, MissingFileError, StorageError, UsageError
from clippipes.labels.annotations import LABEL_FILE
from clippipes.labels.classes import ClassFinder
from clippipes.labels.rows import examples
from clippipes.storage import urls
from clippipes.storage.children import children
from clippipes.storage.store import Storage

_WORD = r"(?:(?<![A-Za-z])|(?<=[a-z])(?=[A-Z]))(?i:{})(?=list|set|[^a-z]|$)"
_HELD_OUT = re.compile(_WORD.format("val|valid|validate|validation|dev|test|testing|eval|evaluation"))
_TRAIN = re.compile(_WORD.format("train|training"))
_SUFFIX = re.compile(r"\.(?!train|val|test|dev|eval)[a-z][a-z0-9]*$", re.I)
_SHARD_NUMBER = re.compile(r"[-_.]?(?:[0-9]+|\{[0-9]+\.\.[0-9]+\})(?:-of-[0-9]+)?$")
_FIRST_SHARD = re.compile(r"(?:00[01]|-of-[0-9]+|(?:part|shard|chunk)[-_]?0*[01])$")
_WILDCARD = re.compile(r"[*?]|\[.+\]|\{.*,.*\}")
_OTHER_FORM = re.compile(r"train([-_]?(val|labels?|annotations?|list|set|data|videos?|\d++(px?|-of-\d++)?))+")
_LEVELS = 3


class NoVideosError(DatasetError):
    """A source holds no videos, so it is no training split either."""


def is_held_out(url: str) -> bool:
    """Whether the file, or its folder, is named for a held-out split."""
    return any(map(_HELD_OUT.search, url.split("/")[-2:]))


def train_beside(storage: Storage, url: str, levels: int = _LEVELS) -> list[str]:
    """The training split's folder, file, pattern or shards, if one of the last `levels` names is a split's.

    `val/*/*.mp4` gives `train/*/*.mp4`, and `k400_val-{00..09}.tar` every `k400_train-<number>.tar`.
    """
    folder, name = urls.parent(url), url.rpartition("/")[2]
    is_top = url == "/" or (not urls.is_local(url) and url.count("/") < 3)  # Other buckets are not ours.
    is_signed = urls.without_query(url) != url  # A signature opens one file only.
    if not levels or is_top or is_signed or _TRAIN.search(name):
        return []
    if _WILDCARD.search(name):
        above = train_beside(storage, folder, levels)
        renamed = _HELD_OUT.sub("train", name)
        if renamed != name and not above and not _matches_any(storage, folder, renamed):
            return _in_folder(storage, folder, _WILDCARD.sub("0", name))
        return [f"{(above or [folder])[0]}/{renamed}"] if above or renamed != name else []
    if _HELD_OUT.search(name) and (found := _in_folder(storage, folder, name)):
        return found
    above = train_beside(storage, folder, levels - 1)
    return _in_folder(storage, above[0], name) if above else []


def _in_folder(storage: Storage, folder: str, name: str) -> list[str]:
    """What stands for `name` in `folder`: its shards, or the same name, or failing that a shorter one."""
    (stem, suffix), word = _parts(name), _HELD_OUT.search(name)
    wanted, head = _HELD_OUT.sub("train", stem), name[: word.start()] if word else ""
    names = _names(storage, folder, [head + "t", head + "T"] if word else [_SHARD_NUMBER.sub("", stem)])
    if names is None:
        exact = f"{folder}/{wanted}{suffix}"
        with _unless_hidden():
            return [exact] if _WILDCARD.search(folder) or storage.exists(exact) else []
        return []
    is_table = bool(LABEL_FILE.search(name))
    alike = [n for n in names if _parts(n)[1] == suffix]
    related = [n for n in names if (LABEL_FILE.search(n) if is_table else is_archive(n) or not _parts(n)[1])]
    stems = {n: _TRAIN.sub("train", _parts(n)[0]) for n in names}
    for sought in [wanted, head + "train"] if word else [wanted]:
        family = _SHARD_NUMBER.sub("", sought)
        shards = [n for n in alike if family == _SHARD_NUMBER.sub("", stems[n]) != stems[n]]
        # A short number on a label file or a folder is a fold's, or a dataset's as in `train_400.csv`.
        if (is_table or not suffix) and not any(_FIRST_SHARD.search(stems[n]) for n in shards):
            shards = []
        if found := shards or [n for n in alike + related if stems[n] == sought][:1]:
            return [f"{folder.removesuffix('/')}/{n}" for n in found]
    # Another form of the one training split, such as shards beside a folder, `train_256` or `trainval`.
    others = [n for n in related if word and _OTHER_FORM.fullmatch(stems[n].removeprefix(head))]
    is_one = len(others) == 1 or (
        len({_SHARD_NUMBER.sub("", stems[n]) for n in others}) == 1 and all(map(is_archive, others))
    )
    return [f"{folder.removesuffix('/')}/{n}" for n in others if is_one]


def _matches_any(storage: Storage, folder: str, pattern: str) -> bool:
    """True too where that cannot be told."""
    names = (
        None
        if _WILDCARD.search(folder) or "{" in pattern
        else _names(storage, folder, [re.split(r"[*?\[]", pattern)[0]])
    )
    return names is None or any(fnmatchcase(name, pattern) for name in names)


def _parts(name: str) -> tuple[str, str]:
    stem = _SUFFIX.sub("", name)
    return stem, name[len(stem) :]


def _names(storage: Storage, folder: str, starts: list[str]) -> list[str] | None:
    """None where the folder cannot be listed, though its files may still be read."""
    if not urls.is_http(folder):
        with _unless_hidden():
            return sorted({name for start in starts for name, _ in children(storage, folder, start)})
    return None


@contextmanager
def _unless_hidden() -> Iterator[None]:
    """An outage must raise: taken for absence, it would give two ranks different labels."""
    try:
        yield
    except StorageError as error:
        if not (isinstance(error, MissingFileError) or "access denied" in str(error)):
            raise


@contextmanager
def reading_train(held_out: str) -> Iterator[None]:
    """Pass over a training split that is not there, and refuse one that is there and cannot be read."""
    try:
        yield
    except (MissingFileError, NoVideosError):
        pass
    except (DatasetError, UsageError, StorageError) as error:
        kind = StorageError if isinstance(error, StorageError) else DatasetError
        raise kind(
            f"{held_out} takes its class numbers from the training split beside it, which cannot be listed; "
            f"pass classes= to number it without that split. The cause: {error}"
        ) from None


def train_labels(own: Sequence[str], train: Sequence[str], held_out: str, beside: str) -> list[int] | None:
    """The label that `train` gives each of the `own` classes; None where their own numbering stands.

    It stands where the splits share no class, as in few-shot learning, and where it only adds to `train`.
    """
    finder = ClassFinder(train)
    labels = [finder.label(name, held_out) for name in own if name in finder]
    extra = [name for name in own if name not in finder]
    if not labels or (labels == list(range(len(train))) and extra == list(own[len(train) :])):
        return None
    if extra or any(a >= b for a, b in pairwise(labels)):
        cause = (
            f"has classes that {beside} lacks ({examples(extra)})"
            if extra
            else f"and {beside} order their classes differently"
        )
        raise DatasetError(
            f"{held_out} {cause}, so their labels would disagree; pass the same classes= to both, listing "
            "every class of both splits"
        )
    return labels
