"""What `prepare` returns."""

from dataclasses import dataclass, field


@dataclass(frozen=True, kw_only=True)
class PrepareReport:
    """The result of one call of `prepare`.

    Attributes:
        videos: The number of videos in the whole source, readable or not.
        written: The number that this call wrote. The others were already there, are unreadable, or belong to
            another rank.
        bytes: The total size of the videos prepared so far.
        unreadable: The cause for each bad file known so far, keyed by its name under the source.
        complete: Whether the destination is ready. It is False on a rank that finishes before the others.
    """

    videos: int
    written: int
    bytes: int
    unreadable: dict[str, str] = field(hash=False)
    complete: bool
