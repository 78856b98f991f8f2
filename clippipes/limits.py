"""Sizes past which input is refused, so that a garbled header cannot exhaust memory."""

MAX_FRAME_PIXELS = 8192 * 8192
MAX_ASPECT_RATIO, MAX_THIN_PIXELS = 64, 2048 * 2048
"""A frame that is thinner than this ratio is scaled only if that needs no more than these pixels."""
MAX_CLIP_BYTES, MAX_CLIP_FRAMES = 8 << 30, 1_000_000
MAX_VIDEO_PACKETS = 20_000_000
MAX_LINE_BYTES = 1 << 20
MAX_IDX_BYTES = 64 << 30
MAX_RECORD_BYTES = 2 << 30
MAX_ARCHIVE_VIDEOS = 20_000_000
MAX_PATTERN_NAMES = 2_000_000
TABLE_BYTES_ALWAYS_ALLOWED = 128 << 20
MAX_TABLE_EXPANSION = 1000
"""Times a label file's size. Captioned rows expand under 10 times, and numbered paths a few hundred."""


def max_rows(file_bytes: int, row_bytes: int) -> int:
    """How many rows a file of this size may claim, where a real one takes at least `row_bytes`."""
    return max(100_000, file_bytes // row_bytes)


def max_inflated_bytes(stored_bytes: int) -> int:
    """How large a deflated member of a zip may be, since it is held whole."""
    return min(1 << 30, max_unpacked_bytes(stored_bytes))


def max_unpacked_bytes(file_bytes: int) -> int:
    """How far the tables in a file of this size may expand. Videos hardly expand at all."""
    return max(TABLE_BYTES_ALWAYS_ALLOWED, 100 * file_bytes)
