"""An MP4's packets from its header alone.

FFmpeg's own list is slow to read from Python, so the sample tables are read here as arrays. FFmpeg's list is
asked which samples an edit list leaves, and must agree at both ends.
"""

from collections.abc import Iterator
from operator import attrgetter
from typing import Any

import av
import numpy as np

from clippipes.limits import MAX_VIDEO_PACKETS
from clippipes.sampling.hashing import Ints

Boxes = dict[bytes, memoryview]

_ENTRY = attrgetter("pos", "size", "timestamp", "is_keyframe", "is_discard")
_AGREEING = 18  # One more than the frames that a decoder may hold back.
_UPRIGHT = np.diag([1 << 16, 1 << 16, 1 << 30]).astype(">i4").tobytes()
_EMPTY = memoryview(b"")


def listed_packets(stream: av.VideoStream, moov: memoryview) -> Ints | None:
    """Rows of offset, size, presentation time (less some constant), key flag and discard flag.

    Returns None unless the packets are one run of the track's samples, all in one format.
    """
    track, entries = _track(moov, stream.id), stream.index_entries
    boxes, edits = within(track, b"mdia", b"minf", b"stbl"), within(track, b"edts").get(b"elst", _EMPTY)
    try:
        if not len(entries) or int.from_bytes(boxes[b"stsd"][4:8]) != 1 or _count_edits(edits) > 1:
            return None
        samples = sample_table(boxes)
        [start] = np.flatnonzero(samples[0] == entries[0].pos)
        kept = slice(start, start + len(entries))
        delays = _spread(boxes[b"ctts"], samples.shape[1])[kept] if b"ctts" in boxes else 0
    except (KeyError, ValueError, IndexError):
        return None
    listed = samples[:, kept]
    listed[2] += entries[0].timestamp - listed[2, 0]
    if listed.shape[1] != len(entries) or (np.diff(listed[0]) <= 0).any():
        return None
    if b"stps" in boxes or b"sbgp" in boxes:  # These may name more keyframes.
        listed[3] = [entry.is_keyframe for entry in entries]
    if not all(_agrees(listed, entries, end) for end in (range(len(entries)), range(len(entries))[::-1])):
        return None
    listed[2] += delays
    return listed


def is_upright(moov: memoryview, track_id: int) -> bool:
    """Whether neither the movie nor the track has a matrix that turns it."""
    movie, track = dict(children(moov)).get(b"mvhd", _EMPTY), _track(moov, track_id).get(b"tkhd", _EMPTY)
    return movie[-64:-28] == _UPRIGHT == track[-44:-8]


def _agrees(listed: Ints, entries: Any, places: range) -> bool:
    """Compare inwards from one end, and mark the packets that the edit list hides there."""
    shown = 0
    for at in places:
        *entry, is_hidden = _ENTRY(entries[at])
        if entry != listed[:4, at].tolist():
            return False
        if is_hidden:
            listed[4, at], shown = 1, 0
        elif (shown := shown + 1) == _AGREEING:
            break
    return True


def sample_table(boxes: Boxes) -> Ints:
    """Rows of offset, size, decode time, key flag and zeros, for every sample of the track."""
    common, count = _numbers(boxes[b"stsz"][4:12])
    if not 0 < count <= MAX_VIDEO_PACKETS:
        raise ValueError
    rows = np.zeros((5, count), np.int64)
    rows[1] = common or _numbers(boxes[b"stsz"][12:])[:count]
    chunks = _numbers(boxes[b"co64"][8:], ">i8") if b"co64" in boxes else _numbers(boxes[b"stco"][8:], ">u4")
    runs = _numbers(boxes[b"stsc"][8:]).reshape(-1, 3)
    members = _repeat(runs[:, 1], np.concatenate((runs[1:, 0], [len(chunks) + 1])) - runs[:, 0], len(chunks))
    before = rows[1].cumsum() - rows[1]
    rows[0] = before + _repeat(chunks - before[members.cumsum() - members], members, count)
    durations = _spread(boxes[b"stts"], count)[:-1]
    if (durations < 0).any():
        raise ValueError
    rows[2, 1:] = durations.cumsum()
    rows[3, _numbers(boxes[b"stss"][8:]) - 1 if b"stss" in boxes else slice(None)] = 1
    return rows


def _spread(box: memoryview, count: int) -> Ints:
    """A value for each sample, from pairs of a count and a value."""
    runs = _numbers(box[8:])
    return _repeat(runs[1::2], runs[:-1:2], count)


def _repeat(values: Ints, counts: Ints, total: int) -> Ints:
    if counts.sum() != total or counts.min() < 0:
        raise ValueError
    return values.repeat(counts)


def _count_edits(box: memoryview) -> int:
    """Without a first one that only delays the start."""
    time = box[16:24] if int.from_bytes(box[:1]) else box[12:16]
    return int.from_bytes(box[4:8]) - (int.from_bytes(time, signed=True) == -1)


def _track(moov: memoryview, track_id: int) -> Boxes:
    for kind, track in children(moov):
        boxes = dict(children(track)) if kind == b"trak" else {}
        header = boxes.get(b"tkhd", b"\0")
        at = 20 if header[:1] == b"\1" else 12
        if boxes and int.from_bytes(header[at : at + 4]) == track_id:
            return boxes
    return {}


def within(boxes: Boxes, *path: bytes) -> Boxes:
    for name in path:
        boxes = dict(children(boxes.get(name, _EMPTY)))
    return boxes


def children(box: memoryview) -> Iterator[tuple[bytes, memoryview]]:
    at = 0
    while (length := int.from_bytes(box[at : at + 4])) >= 8:
        yield bytes(box[at + 4 : at + 8]), box[at + 8 : at + length]
        at += length


def _numbers(data: memoryview, kind: str = ">i4") -> Ints:
    return np.frombuffer(data, kind, len(data) // int(kind[-1])).astype(np.int64)
