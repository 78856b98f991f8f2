"""`clippipes prepare`."""

from typing import Annotated

from typer import Option

from clippipes.cli.options import Json, Pixels, Rank, Source, SourceOptions, Workers, WorldSize, by_stream
from clippipes.cli.output import count_of, finish, size_of
from clippipes.errors import UsageError
from clippipes.jobs import prepare as job
from clippipes.media.audio import Audio
from clippipes.media.video.encode import CRF, GOP


def prepare(
    source: Source,
    output: Annotated[
        str, Option("--output", "-o", metavar="DEST", help="A new or empty folder: a path or a URL.")
    ],
    listing: SourceOptions,
    short_side: Annotated[
        int, Option(min=0, metavar="PIXELS", help="Scale videos down to this short side. 0 keeps their size.")
    ] = 256,
    gop: Annotated[int, Option(min=1, metavar="N", help="Frames from one keyframe to the next.")] = GOP,
    crf: Annotated[
        int,
        Option(
            min=1, max=51, metavar="N", help="The encoder's CRF: lower means better quality and larger files."
        ),
    ] = CRF,
    fps: Annotated[
        float | None, Option(metavar="RATE", help="Resample to this rate. By default, every frame is kept.")
    ] = None,
    audio: Annotated[bool, Option("--audio", help="Keep the sound.")] = False,
    sample_rate: Annotated[int, Option(metavar="HZ", help="With --audio.")] = Audio.sample_rate,
    channels: Annotated[int, Option(min=1, max=2, metavar="N", help="With --audio.")] = Audio.channels,
    pixels: Pixels = None,
    format: Annotated[job.Format, Option(help="Write loose files, or shards.")] = "files",
    shard_mib: Annotated[int, Option(min=1, metavar="N", help="A shard's size.")] = job.SHARD_BYTES >> 20,
    copy: Annotated[bool, Option("--copy", help="Keep each video's bytes, and only repack.")] = False,
    cut: Annotated[bool, Option("--cut", help="Write each segment as a video of its own.")] = False,
    num_workers: Workers = None,
    rank: Rank = None,
    world_size: WorldSize = None,
    as_json: Json = False,
) -> None:
    """Re-encode a dataset once so that it decodes fast, with its labels and an index.

    DEST is then a source like any other. SOURCE may also be .tar.gz files or a LeRobot dataset, and is never
    changed. Run it again to carry on after a kill. It exits 1 if a file is unreadable; DEST is complete
    without that file.
    """
    sound = Audio(sample_rate=sample_rate, channels=channels)
    if sound != Audio() and not audio:
        raise UsageError("--sample-rate and --channels describe the sound that --audio keeps: pass it too")
    report = job.prepare(
        source,
        output,
        short_side=short_side or None,
        gop=gop,
        crf=crf,
        fps=fps,
        audio=sound if audio else None,
        pixels=by_stream(pixels),
        format=format,
        copy=copy,
        cut=cut,
        shard_bytes=shard_mib << 20,
        num_workers=num_workers,
        rank=rank,
        world_size=world_size,
        **listing.keywords(),
    )
    summary = (
        f"Wrote {report.written:,} of {count_of(report.videos, 'video')}; {size_of(report.bytes)} in all"
    )
    finish(report, summary, output, as_json)
