"""What `prepare` returns."""

from dataclasses import dataclass, field


@dataclass(frozen=True, kw_only=True)
class PrepareReport:
    """What one call of `prepare` found and did."""

    videos: int
    """In the whole source, readable or not."""
    written: int
    """By this call. The others were there already, are unreadable, or are another rank's."""
    bytes: int
    """The size of the prepared videos so far."""
    unreadable: dict[str, str] = field(hash=False)
    """The cause for each bad file that is known so far, by its name under the source. They are left out."""
    complete: bool
    """Whether the destination is ready. It is False on a rank that finishes before others."""
