"""Which split a file or folder holds, by its name."""

import re
from collections.abc import Iterable, Sequence

from clippipes.containers.members import is_archive
from clippipes.errors import DatasetError, UsageError
from clippipes.labels.rows import Query, examples

ALL = "all"
"""As `split`, every split, unless the dataset has one of that name."""

SPLIT_COLUMNS = ("split", "subset", "set", "partition")

_SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validate", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing", "eval", "evaluation"), "test"),
    "trainval": "trainval",
}
_KNOWN = re.compile(f"({'|'.join(_SPLITS)})(?:set|list|data|videos?)?")


def split_name(name: str) -> str:
    """One spelling for each split, so that `val` finds `validation`."""
    return _SPLITS.get(name.strip().lower(), name.strip().lower())


def is_split(name: str) -> bool:
    return name.lower() in _SPLITS


def split_word(name: str, asked: str | None = None) -> str | None:
    """The one split that a name speaks of, in its own spelling: a usual one, or the one that is `asked`."""
    words = [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]
    found = [match[1] for word in words if (match := _KNOWN.fullmatch(word))]
    for vague in ("eval", "trainval"):  # `val_eval` is no test split, and `trainval_val` is `val`.
        found = [word for word in found if not word.startswith(vague)] or found
    is_unusual = asked and not is_split(asked) and not (asked == ALL and found)
    if asked and is_unusual and re.search(rf"(?i)(?<![a-z]){re.escape(asked)}(?![a-z])(?!(?<=\d)\d)", name):
        return asked.lower()
    splits = set(map(split_name, found))
    return "trainval" if splits == {"train", "val"} else found[0] if len(splits) == 1 else None


def split_of(path: str, asked: str | None = None) -> str | None:
    """For a relative path: a folder that is just a split, or else a word of its file or of a folder."""
    *folders, file = path.partition("?")[0].split("/")
    stem = file.rsplit(".", 1)[0]
    exact = [folder.lower() for folder in folders if is_split(folder) or folder == asked]
    spoken = next(filter(None, (split_word(name, asked) for name in [stem, *folders])), None)
    # An archive may be named for a class, such as `train`. A table or a numbered shard is not.
    family = re.sub(r"[-_]?[0-9]{3}.*", "", stem)
    may_be_class = is_archive(file) and family == stem
    is_narrower = not may_be_class and (is_split(family) or exact[:1] == ["trainval"])
    return exact[0] if exact and not is_narrower else spoken


def matching(present: Iterable[str | None], split: str) -> set[str]:
    """The `present` splits that `split` means. Its own spelling counts alone, as `dev` beside `val`."""
    same = {name for name in present if name and split_name(name) == split_name(split)}
    return {name for name in same if name.lower() == split.lower()} or same


def training_first(names: Iterable[str]) -> list[str]:
    return sorted(names, key=lambda name: (not name.startswith("train"), name))


def refuse_mixed_splits(root: str, present: Iterable[str | None], query: Query) -> None:
    """Held-out data must not reach training for want of an argument."""
    names = {name.strip().lower() for name in present if name}
    found = training_first(filter(is_split, names))
    if len(found) > 1 and query.split is None and not query.may_mix:
        raise DatasetError(
            f'{root}: it has the splits {examples(found, 4)}; pass split="{found[0]}" or another of them, or '
            f'split="{ALL}" to list them together. If folders of those names are classes, pass classes='
        )


def chosen_splits(root: str, present: Sequence[str | None], query: Query) -> set[str] | None:
    """The splits to take, or None for everything."""
    refuse_mixed_splits(root, present, query)
    if query.split is None or (query.split == ALL and ALL not in present):
        return None
    if not (chosen := matching(present, query.split)):
        found = examples(sorted(set(filter(None, present)))) or "none"
        raise UsageError(
            f"split={query.split!r} cannot apply: {root} has no subfolder or file of that name (its splits "
            f"are {found}); pass annotations= that have splits, or leave out split="
        )
    return chosen


def refuse_split_and_fold(url: str, query: Query) -> None:
    """For a file that has neither. A `split` that only repeats the file's name is let through."""
    split, fold = None if query.is_split_named else query.split, query.fold
    if split and split != ALL and not matching([split_of(url.rpartition("/")[2], split)], split):
        raise UsageError(
            f"split={split!r} cannot apply: {url} has no splits; leave it out, or name the column: "
            f"columns={{'split': ...}}"
        )
    if fold is not None:
        raise UsageError(f"fold={fold!r} cannot apply: {url} has no folds; leave it out")
