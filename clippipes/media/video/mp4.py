"""An MP4's packets from its header alone.

FFmpeg's index has each packet's place, flags and decode time, with any edit list applied. It lacks
only the offsets to presentation time, which are read from the header here.
"""

from collections.abc import Iterator
from itertools import chain
from operator import attrgetter

import av
import numpy as np

from clippipes.sampling.hashing import Ints

_ENTRY = attrgetter("pos", "size", "timestamp", "is_keyframe", "is_discard")


def listed_packets(stream: av.VideoStream, moov: memoryview) -> Ints | None:
    """Rows of offset, size, presentation time (less some constant), key flag and discard flag.

    Returns None unless the packets are one run of the track's samples, all in one format.
    """
    entries = np.fromiter(chain.from_iterable(map(_ENTRY, stream.index_entries)), np.int64).reshape(-1, 5).T
    boxes = _sample_boxes(moov, stream.id)
    if not entries.size or len(boxes.get(b"stsz", b"")) < 12 or boxes.get(b"stsd", b"")[4:8] != b"\0\0\0\1":
        return None
    if b"ctts" not in boxes:
        return entries
    sizes, runs = _numbers(boxes[b"stsz"][12:]), _numbers(boxes[b"ctts"][8:])
    counts, count = runs[:-1:2], entries.shape[1]
    if (counts < 0).any() or counts.sum() != len(sizes) or (np.diff(entries[0]) <= 0).any():
        return None
    # An edit list may have left out samples at either end.
    starts = np.flatnonzero(sizes[: max(0, len(sizes) - count + 1)] == entries[1, 0])
    found = [start for start in starts[:64] if np.array_equal(sizes[start : start + count], entries[1])]
    if len(found) != 1 or len(starts) > 64:
        return None
    entries[2] += np.repeat(runs[1::2], counts)[found[0] : found[0] + count]
    return entries


def _sample_boxes(moov: memoryview, track_id: int) -> dict[bytes, memoryview]:
    for kind, track in _children(moov):
        boxes = dict(_children(track)) if kind == b"trak" else {}
        header = boxes.get(b"tkhd", b"\0")
        at = 20 if header[:1] == b"\1" else 12
        if boxes and int.from_bytes(header[at : at + 4]) == track_id:
            for name in (b"mdia", b"minf", b"stbl"):
                boxes = dict(_children(boxes.get(name, memoryview(b""))))
            return boxes
    return {}


def _children(box: memoryview) -> Iterator[tuple[bytes, memoryview]]:
    at = 0
    while (length := int.from_bytes(box[at : at + 4])) >= 8:
        yield bytes(box[at + 4 : at + 8]), box[at + 8 : at + length]
        at += length


def _numbers(data: memoryview) -> Ints:
    return np.frombuffer(data, ">i4", len(data) // 4).astype(np.int64)
