"""Sizes past which input is refused, so that a garbled header cannot exhaust memory."""

MAX_FRAME_PIXELS = 8192 * 8192
MAX_CLIP_BYTES = 8 << 30
MAX_VIDEO_PACKETS = 20_000_000
MAX_LINE_BYTES = 1 << 20
MAX_IDX_BYTES = 64 << 30
MAX_RECORD_BYTES = 2 << 30
