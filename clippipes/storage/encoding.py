"""Bytes to text."""

from charset_normalizer import from_bytes

_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]


def to_text(data: bytes) -> str | None:
    """None where `data` is text in none of the usual encodings."""
    best = from_bytes(data, cp_isolation=_ENCODINGS, preemptive_behaviour=False).best()
    return None if best is None else str(best)
