"""Which shape bucket a video belongs in, and the order of the buckets' batches."""

import numpy as np

from clippipes.sampling.hashing import Ints, mix


def bucket_of(shapes: Ints, spans: Ints, lengths: Ints, heights: Ints, widths: Ints) -> Ints:
    """Each video's row of `shapes`, which are (T, H, W) and need `spans` frames, or -1.

    Among the shapes of the nearest aspect it is the longest that fits, and of those the largest that needs
    no enlarging, or else the smallest.
    """
    aspects, aspect_of = np.unique(np.log(shapes[:, 2] / shapes[:, 1]).round(9), return_inverse=True)
    nearest = np.searchsorted(
        (aspects[1:] + aspects[:-1]) / 2, np.log(np.maximum(widths, 1) / np.maximum(heights, 1))
    )
    buckets, order = np.full(len(lengths), -1), np.lexsort((shapes[:, 1], shapes[:, 0]))
    for aspect in range(len(aspects)):
        rows = np.flatnonzero(nearest == aspect)
        length, height, own, own_frames = (
            lengths[rows],
            heights[rows],
            buckets[rows],
            np.zeros(len(rows), int),
        )
        for bucket in order[aspect_of[order] == aspect].tolist():
            frames, side = shapes[bucket, :2]
            fits = (length >= spans[bucket]) & ((own_frames < frames) | (height >= side))
            own, own_frames = np.where(fits, bucket, own), np.where(fits, frames, own_frames)
        buckets[rows] = own
    return buckets


def batch_order(counts: Ints, done: Ints, together: int, key: int) -> Ints:
    """The numbers of the batches that are left, in runs of `together` from one bucket.

    Bucket b has `counts[b]` batches, numbered on from the bucket before, and has given `done[b]`. Each
    bucket is spread evenly over the epoch, with some jitter.
    """
    runs = (counts - done) // together
    buckets = np.repeat(np.arange(len(counts)), runs)
    within = done[buckets] + together * (np.arange(len(buckets)) - np.repeat(np.cumsum(runs) - runs, runs))
    firsts = (np.cumsum(counts) - counts)[buckets] + within
    times = (within + together * (mix(key, firsts) >> np.uint64(11)) / 2**53) / counts[buckets]
    return np.asarray(firsts[np.argsort(times, kind="stable"), None] + np.arange(together)).ravel()
