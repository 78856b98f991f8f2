"""Composable PyTorch DataPipes that stream exact video clips from disk or S3."""

from clippipes.clips.clip import Clip
from clippipes.core.failures import Failure
from clippipes.core.map import Map
from clippipes.core.plan import Plan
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
from clippipes.jobs.prepare import prepare
from clippipes.jobs.report import PrepareReport
from clippipes.labels.cells import get_field
from clippipes.media.audio import Audio
from clippipes.media.video.read import VideoInfo, probe, read_frames
from clippipes.pictures import preview
from clippipes.pipes.combine import concat, mix
from clippipes.pipes.lerobot import LeRobot
from clippipes.pipes.listing import list_digits, list_files, list_tfrecords, list_videos
from clippipes.pipes.pipe import Pipe
from clippipes.runtime.accuracy import Accuracy, Scores
from clippipes.runtime.device import Normalize
from clippipes.runtime.loader import Loader
from clippipes.runtime.mixup import MixUp
from clippipes.sampling.augment import ColorJitter, GaussianBlur, RandAugment, RandomErasing, RandomGrayscale
from clippipes.sampling.clips import (
    AroundFrames,
    ClipSampler,
    FrameNumbers,
    FramesAtRate,
    RandomClips,
    SegmentFrames,
    SpacedClips,
    UniformClips,
    WholeVideo,
)
from clippipes.sampling.spatial import CenterCrop, RandomCrop, RandomResizedCrop, Resize, SameCrop, ThreeCrop
from clippipes.sampling.timeline import Timeline
from clippipes.sources.any_files import File
from clippipes.sources.digits.dataset import Digit
from clippipes.sources.digits.idx import read_idx
from clippipes.sources.tfrecords.table import Record
from clippipes.sources.videos.video import Video
from clippipes.storage.cache import DiskCache

from clippipes import recipes  # isort: skip  # Last, since recipes are made of the names above.

__version__ = "0.2.0"

__all__ = [
    "Accuracy",
    "AroundFrames",
    "Audio",
    "CenterCrop",
    "CheckpointError",
    "Clip",
    "ClipPipesError",
    "ClipPipesWarning",
    "ClipSampler",
    "ColorJitter",
    "DatasetError",
    "Digit",
    "DiskCache",
    "Failure",
    "File",
    "FrameNumbers",
    "FramesAtRate",
    "GaussianBlur",
    "IndexReport",
    "LeRobot",
    "Loader",
    "Map",
    "MissingFileError",
    "MixUp",
    "Normalize",
    "Pipe",
    "Plan",
    "PrepareReport",
    "RandAugment",
    "RandomClips",
    "RandomCrop",
    "RandomErasing",
    "RandomGrayscale",
    "RandomResizedCrop",
    "Record",
    "Resize",
    "SameCrop",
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
    "concat",
    "get_field",
    "list_digits",
    "list_files",
    "list_tfrecords",
    "list_videos",
    "mix",
    "prepare",
    "preview",
    "probe",
    "read_frames",
    "read_idx",
    "recipes",
]
