"""Names for URLs that survive the renewal of a signature, and still tell different files apart."""

import re
from collections import Counter
from collections.abc import Callable, Iterable

from clippipes.masking import redact

_USER = re.compile(r"(?<=://)[^/]*@")
_SIGNING = re.compile(
    r"sig|token|secret|credential|password|auth|expir|date|policy|hmac|md5|jwt|verify|hdn|^x-", re.I
)


def distinguishing_queries(names: list[str]) -> list[str] | None:
    """As much of each name's query as it takes to tell them apart. None if it takes none."""
    whole = [_USER.sub("", name) for name in names]
    readings: list[Callable[[str], str]] = [lambda name: name.partition("?")[0], _unsigned, str]
    for reading in readings:
        if len(set(found := list(map(reading, whole)))) == len(set(whole)):
            break
    return None if reading is readings[0] else found


def _unsigned(url: str) -> str:
    path, _, query = url.partition("?")
    return (
        f"{path}?{'&'.join(part for part in query.split('&') if not _SIGNING.search(part.partition('=')[0]))}"
    )


def shown_apart(names: Iterable[str]) -> list[str]:
    """The names masked, with a number after any that would then look like an earlier one."""
    seen: Counter[str] = Counter()
    found = []
    for name in map(redact, names):
        seen[name] += 1
        found.append(name if seen[name] == 1 else f"{name} ({seen[name]})")
    return found
