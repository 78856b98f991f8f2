"""IDX files written with `struct`, which shares nothing with the reader."""

import gzip
import lzma
import struct

import numpy as np

TYPES = {
    "u1": (0x08, "B"),
    "i1": (0x09, "b"),
    "i2": (0x0B, "h"),
    "i4": (0x0C, "i"),
    "f4": (0x0D, "f"),
    "f8": (0x0E, "d"),
}
PACKERS = {
    "": bytes,
    ".gz": lambda data: gzip.compress(data, 1, mtime=0),
    ".xz": lambda data: lzma.compress(data, preset=0),
}


def idx_bytes(array):
    code, letter = TYPES[array.dtype.str[1:]]
    header = struct.pack(f">2xBB{array.ndim}I", code, array.ndim, *array.shape)
    return header + struct.pack(f">{array.size}{letter}", *array.ravel().tolist())


def write_idx(path, array):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(PACKERS.get(path.suffix, bytes)(idx_bytes(array)))
    return path


def random_digits(count, side=28, seed=0):
    """Images, and extended labels whose writers need more than one byte."""
    random = np.random.default_rng(seed)
    extended = random.integers(0, 400_000, (count, 8)).astype("i4")
    extended[:, 0] = random.permutation(count) % 10
    extended[:, 2] = 2000 + random.integers(0, 7, count)
    return random.integers(0, 256, (count, side, side)).astype("u1"), extended


def write_qmnist(root, part="train", count=103, side=28, seed=0):
    images, extended = random_digits(count, side, seed)
    prefix, suffix = ("xnist", ".xz") if part == "nist" else (f"qmnist-{part}", ".gz")
    write_idx(root / f"{prefix}-images-idx3-ubyte{suffix}", images)
    write_idx(root / f"{prefix}-labels-idx2-int{suffix}", extended)
    return images, extended
