"""Composable PyTorch DataPipes that stream exact video clips from disk or S3."""

from clippipes import recipes
from clippipes.catalog.catalog import Video
from clippipes.catalog.digits import Digit
from clippipes.catalog.idx import read_idx
from clippipes.catalog.tfrecords import Record
from clippipes.errors import (
    CheckpointError,
    ClipPipesError,
    ClipPipesWarning,
    DatasetError,
    MissingFileError,
    StorageError,
    UsageError,
    VideoError,
)
from clippipes.jobs.index import IndexReport, build_index
from clippipes.jobs.prepare import PrepareReport, prepare
from clippipes.loader.accuracy import Accuracy, Scores
from clippipes.loader.device import Normalize
from clippipes.loader.loader import Loader
from clippipes.pictures import preview
from clippipes.pipes.clip import Clip
from clippipes.pipes.failures import Failure
from clippipes.pipes.list_digits import list_digits
from clippipes.pipes.list_tfrecords import list_tfrecords
from clippipes.pipes.list_videos import list_videos
from clippipes.pipes.pipe import Pipe
from clippipes.sampling.clips import (
    ClipSampler,
    FrameNumbers,
    RandomClips,
    SegmentFrames,
    SpacedClips,
    UniformClips,
    WholeVideo,
)
from clippipes.sampling.spatial import CenterCrop, RandomCrop, RandomResizedCrop, Resize, ThreeCrop
from clippipes.sampling.timeline import Timeline
from clippipes.storage.cache import DiskCache
from clippipes.video.audio import Audio
from clippipes.video.read import VideoInfo, probe, read_frames

__version__ = "0.1.0"

__all__ = [
    "Accuracy",
    "Audio",
    "CenterCrop",
    "CheckpointError",
    "Clip",
    "ClipPipesError",
    "ClipPipesWarning",
    "ClipSampler",
    "DatasetError",
    "Digit",
    "DiskCache",
    "Failure",
    "FrameNumbers",
    "IndexReport",
    "Loader",
    "MissingFileError",
    "Normalize",
    "Pipe",
    "PrepareReport",
    "RandomClips",
    "RandomCrop",
    "RandomResizedCrop",
    "Record",
    "Resize",
    "Scores",
    "SegmentFrames",
    "SpacedClips",
    "StorageError",
    "ThreeCrop",
    "Timeline",
    "UniformClips",
    "UsageError",
    "Video",
    "VideoError",
    "VideoInfo",
    "WholeVideo",
    "build_index",
    "list_digits",
    "list_tfrecords",
    "list_videos",
    "prepare",
    "preview",
    "probe",
    "read_frames",
    "read_idx",
    "recipes",
]
