"""Run a build of the kernel on odd sizes, in planes with no padding, and compare its two sets of loops."""

import importlib.util
import sys
from random import Random

import numpy as np

kernel = importlib.util.module_from_spec(importlib.util.spec_from_file_location("_kernel", sys.argv[1]))
draw = Random(0)


def axis():
    extent, size = (draw.choice([1, 2, 31, 32, 33, draw.randint(1, 400)]) for _ in range(2))
    length, count = (draw.choice([most, draw.randint(1, most)]) for most in (extent, size))
    start, first = draw.randint(0, extent - length), draw.randint(0, size - count)
    return extent, start, length, size, first, count, draw.randint(0, 2), draw.random() < 0.5


for _ in range(400):
    down, across = axis(), axis()
    layout = draw.choice([(1, 0, False), (1, 0, True), (2, 2, False), (2, 8, True)])
    planes = []
    for is_chroma in (False, True, True):
        rows, columns = (-(-side[0] >> side[6] * is_chroma) for side in (down, across))
        stride = columns * layout[0] * (1 + (is_chroma and layout[2]))
        planes += [np.frombuffer(draw.randbytes(rows * stride), np.uint8).copy(), stride]
    outs, colours = [], (0.2126, 0.0722, draw.random() < 0.5)
    top, left = draw.randrange(down[5]), draw.randrange(across[5])
    for portable in (False, True):
        outs.append(np.full((3, down[5], across[5]), portable, np.uint8))
        part = np.empty((3, down[5] - top, across[5] - left), np.uint8)
        targets = [(0, 0, outs[-1]), (top, left, part)]
        kernel.paint(kernel.plan(down, across, layout, colours, portable), *planes, targets)
        assert np.array_equal(part, outs[-1][:, top:, left:]), (down, across, top, left)
    assert np.array_equal(*outs), (down, across, layout)

for width in range(2, 140):
    packed = np.frombuffer(draw.randbytes(5 * width * 3), np.uint8).reshape(5, width, 3).copy()[::-1]
    kernel.split(packed, planar := np.empty((3, 5, width), np.uint8))
    assert np.array_equal(planar, packed.transpose(2, 0, 1)), width
