"""Helpers for testing pipes: videos that say which frame they are, and storage that fails on demand.

Only `local_s3` needs more than clippipes itself: the `testing` extra.
"""

from clippipes.testing.contract import check_pipe
from clippipes.testing.filesystem import FaultyFolder
from clippipes.testing.motion import write_motion_dataset
from clippipes.testing.proxy import FaultyProxy
from clippipes.testing.ranks import simulate
from clippipes.testing.robots import write_lerobot
from clippipes.testing.s3 import LocalS3, local_s3
from clippipes.testing.stamps import read_stamps
from clippipes.testing.videos import WrittenVideo, write_dataset, write_video

__all__ = [
    "FaultyFolder",
    "FaultyProxy",
    "LocalS3",
    "WrittenVideo",
    "check_pipe",
    "local_s3",
    "read_stamps",
    "simulate",
    "write_dataset",
    "write_lerobot",
    "write_motion_dataset",
    "write_video",
]
