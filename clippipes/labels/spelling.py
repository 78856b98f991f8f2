"""Names that differ only in how they are typed."""

import re
import unicodedata

_IGNORED = re.compile(r"[\s_()\[\]{}'\"`\u2018\u2019\u201c\u201d\u200b]|(?<=\w)-(?=\w)|\.$")
_BETWEEN_DIGITS = re.compile(r"(?<=[0-9])[\s_-]+(?=[0-9])")


def spelling(name: str) -> str:
    """What is left of a name without case, spaces, underscores, hyphens, brackets and apostrophes."""
    name = unicodedata.normalize("NFKC", name.replace("\u00b4", "")).casefold()
    return _IGNORED.sub("", _BETWEEN_DIGITS.sub("/", name))  # `1_11` is not `11_1`.
