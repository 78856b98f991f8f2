"""Tiny videos and class folders whose frames say where they came from."""

import tempfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import cycle
from pathlib import Path
from typing import Any, cast

import av
import numpy as np
from numpy.typing import NDArray

from clippipes.errors import UsageError, check_int
from clippipes.storage import urls
from clippipes.storage.store import Storage
from clippipes.testing.stamps import FIELD_BITS, draw_stamp

_ENCODER_OPTIONS = {
    "libx264": {"preset": "superfast", "x264-params": "bframes=3:b-adapt=0:scenecut=0:cpu-independent=1"},
    "libx265": {"preset": "ultrafast", "x265-params": "log-level=none:pools=none:scenecut=0"},
    "libvpx": {"deadline": "realtime", "crf": "20", "b": "4M"},
    "libvpx-vp9": {"deadline": "realtime", "cpu-used": "8", "crf": "20", "b": "4M"},
    "mpeg2video": {"bf": "2", "qmax": "4"},
    "mpeg4": {"bf": "2", "qmax": "4"},
}


@dataclass(frozen=True)
class WrittenVideo:
    """One video that `write_dataset` or `write_motion_dataset` wrote.

    Attributes:
        url: The video's path or URL.
        class_name: The name of its class folder.
        label: The index of its class among the sorted class names.
        video_id: Its index in the returned list, which `write_dataset` stamps into its frames.
        num_frames: The number of frames.
    """

    url: str
    class_name: str
    label: int
    video_id: int
    num_frames: int


def write_video(
    path: urls.StrPath,
    *,
    num_frames: int = 30,
    video_id: int = 0,
    size: tuple[int, int] = (64, 64),
    fps: float | Fraction = 30,
    codec: str = "h264",
    gop: int = 12,
    storage_options: Mapping[str, Any] | None = None,
) -> str:
    """Write a video with its id and each frame's number stamped into the pixels, for `read_stamps`.

    Args:
        path: A path or any fsspec URL. Its suffix chooses the container.
        num_frames: The number of frames.
        video_id: The id to stamp into every frame.
        size: `(height, width)`.
        fps: The frame rate.
        codec: FFmpeg's name for the codec. H.264 gets B-frames.
        gop: The frames from one keyframe to the next.
        storage_options: Options for fsspec.

    Returns:
        The video's URL.

    Raises:
        UsageError: The id or a frame number does not fit in a stamp's 18 bits, or FFmpeg cannot encode this
            codec in this container.
        StorageError: The file cannot be written.

    Example:
        >>> from clippipes.testing import write_video
        >>> cp.probe(write_video("memory://write-video/a.mp4", num_frames=50, fps=25)).duration
        2.0
    """
    check_int("num_frames", num_frames)
    check_int("video_id", video_id, 0)
    if max(video_id, num_frames - 1) >> FIELD_BITS:
        raise UsageError(
            f"video_id={video_id}, num_frames={num_frames} do not fit in a stamp: "
            f"keep both below {1 << FIELD_BITS}"
        )
    pictures = (draw_stamp(video_id, number, size) for number in range(num_frames))
    return write_pictures(path, pictures, size, fps, codec, gop, Storage(storage_options))


def write_dataset(
    root: urls.StrPath,
    *,
    classes: int | Sequence[str] = 3,
    videos_per_class: int | Sequence[int] = 4,
    num_frames: int | Sequence[int] = 30,
    suffix: str = ".mp4",
    **video_options: Any,
) -> list[WrittenVideo]:
    """Write class folders of stamped videos, each made by `write_video`.

    Args:
        root: The folder's path or URL. `memory://name` makes an in-memory source.
        classes: The number of classes, or their names.
        videos_per_class: One count for all classes, or a count for each class.
        num_frames: One length for all videos, or several lengths to cycle through.
        suffix: The file suffix, which chooses the container.
        **video_options: Passed to `write_video`.

    Returns:
        A `WrittenVideo` for each video, in listing order.

    Raises:
        UsageError: `videos_per_class` does not match the number of classes, or as in `write_video`.
        StorageError: A file cannot be written.

    Example:
        >>> from clippipes.testing import write_dataset
        >>> videos = write_dataset("memory://write-dataset", classes=["a", "b"], videos_per_class=[2, 1])
        >>> [(video.video_id, video.class_name) for video in videos]
        [(0, 'a'), (1, 'a'), (2, 'b')]
    """
    names = [f"class_{n:03d}" for n in range(classes)] if isinstance(classes, int) else list(classes)
    counts = [videos_per_class] * len(names) if isinstance(videos_per_class, int) else videos_per_class
    if len(counts) != len(names):
        raise UsageError(
            f"videos_per_class={counts!r} is not valid: pass one count for each of {len(names)} classes"
        )
    lengths = cycle([num_frames] if isinstance(num_frames, int) else num_frames)
    videos: list[WrittenVideo] = []
    for label, (name, count) in enumerate(sorted(zip(names, counts, strict=True))):
        for _ in range(count):
            video_id, length = len(videos), next(lengths)
            url = urls.join(urls.normalize(root), f"{name}/video_{video_id:06d}{suffix}")
            write_video(url, num_frames=length, video_id=video_id, **video_options)
            videos.append(WrittenVideo(url, name, label, video_id, length))
    return videos


def write_pictures(
    path: urls.StrPath,
    pictures: Iterable[NDArray[np.uint8]],
    size: tuple[int, int],
    fps: float | Fraction,
    codec: str,
    gop: int,
    storage: Storage,
) -> str:
    """Encode RGB pictures, (H, W, 3), to `path`, and return its URL."""
    url = urls.normalize(path)
    with tempfile.TemporaryDirectory() as folder:
        draft = Path(folder, "video" + Path(url).suffix)
        try:
            with av.open(str(draft), "w", options={"fflags": "+bitexact"}) as container:
                stream = cast(
                    av.VideoStream, container.add_stream(codec, Fraction(fps).limit_denominator(1001))
                )
                context = stream.codec_context
                context.height, context.width = size
                context.pix_fmt = "yuv444p" if size[0] % 2 or size[1] % 2 else "yuv420p"
                context.gop_size, context.thread_count = gop, 1
                context.options = dict(_ENCODER_OPTIONS.get(context.name, {}))
                converter = av.video.reformatter.VideoReformatter()
                for number, picture in enumerate(pictures):
                    frame = av.VideoFrame.from_ndarray(picture, format="rgb24")
                    frame = converter.reformat(frame, format=context.pix_fmt, threads=1)
                    frame.pts = number
                    container.mux(stream.encode(frame))
                container.mux(stream.encode(None))
        except (av.FFmpegError, ValueError) as error:
            raise UsageError(
                f"{url}: cannot encode {codec} at size={size}, fps={fps} ({error}); "
                "choose a codec and a suffix that go together, such as h264 and .mp4 or vp9 and .webm"
            ) from None
        storage.write(url, draft)
    return url
