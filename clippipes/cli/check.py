"""`clippipes check`."""

import warnings
from collections.abc import Iterator, Mapping
from typing import Annotated, Any

import typer

from clippipes.cli.options import ClipOptions, Json, Source, SourceOptions, Workers
from clippipes.cli.output import (
    BAD_FILES,
    MOST_FILES,
    complain,
    count_of,
    say,
    say_json,
    say_rows,
)
from clippipes.errors import UsageError
from clippipes.jobs.check import check_dataset
from clippipes.jobs.index import output_url
from clippipes.jobs.manifest import write_manifest
from clippipes.labels.roles import shown
from clippipes.sampling.clips import RandomClips
from clippipes.sources.videos.prepared import open_catalog
from clippipes.storage import urls
from clippipes.storage.store import Storage

_MOST_VALUES = 5


def check(
    source: Source,
    *,
    deep: Annotated[bool, typer.Option("--deep", help="Decode every frame, to find damage inside.")] = False,
    manifest: Annotated[
        str | None, typer.Option(metavar="PATH", help="Write the readable examples to this .csv file.")
    ] = None,
    clip: ClipOptions,
    num_workers: Workers = None,
    listing: SourceOptions,
    as_json: Json = False,
) -> None:
    """Report a dataset's size, classes, formats and bad files.

    Exits with 1 if a video is unreadable. Short videos and annotation mismatches are only reported,
    unless --strict refuses the mismatches.
    """
    sampler = RandomClips(clip.num_frames, stride=clip.stride, fps=clip.fps)
    url = None if manifest is None else _manifest_url(manifest, source, listing)
    storage = Storage(listing.storage_options)
    with warnings.catch_warnings(record=True) as caught:
        catalog = open_catalog(source, storage, listing.labelling, listing.index)
    for warning in caught:
        if str(warning.message) != "\n".join(catalog.notes):  # Those are part of the report.
            complain("warning", warning.message)
    report, readable = check_dataset(catalog, sampler, deep=deep, num_workers=num_workers)
    report["manifest"] = None
    if url is not None and readable.any():
        report["manifest"] = write_manifest(catalog, readable, url)
    elif url is not None:
        complain("warning", f"nothing is readable, so {manifest} was not written")
    if as_json:
        say_json(report)
    else:
        _print(report, clip)
    if report["unreadable"]:
        raise typer.Exit(BAD_FILES)


def _manifest_url(manifest: str, source: str, listing: SourceOptions) -> str:
    url = output_url("--manifest", manifest)
    if not url.lower().endswith(".csv"):
        raise UsageError(f"--manifest {manifest} is not valid: end it with .csv")
    if url in (urls.normalize(path) for path in (source, listing.annotations, listing.classes) if path):
        raise UsageError(f"--manifest {manifest} would overwrite an input: choose another name")
    return url


def _print(report: dict[str, Any], clip: ClipOptions) -> None:
    say_rows(_summary(report))
    rate = f" at {clip.fps:g} fps" if clip.fps else ""
    short = [f"{item['name']}: {count_of(item['frames'], 'frame')}" for item in report["too_short"]]
    need = f"{clip.num_frames} frames at stride {clip.stride} span {report['clip_span']}{rate}"
    _section(f"Too short for a clip ({need}), so their last frame repeats", short, _MOST_VALUES)
    _section("Annotations and listing", report["listing_notes"], MOST_FILES)
    bad = [f"{name}: {cause}" for name, cause in report["unreadable"].items()]
    _section("Unreadable", bad, MOST_FILES)
    say()
    if not bad:
        say("Every video decodes." if report["deep"] else "Every video opens.")
    if not report["deep"]:
        say("Damage inside a video shows only with --deep.")
    if written := report["manifest"]:
        say(f"Wrote {count_of(written['examples'], 'example')} to {written['path']}")
        if written["classes"]:
            say(f"Its labels are numbers; for the class names, pass classes={written['classes']!r}")
        if "columns" in written:
            say(f"To read it, pass {shown(written['columns'])}")
    elif bad:
        say("--manifest clean.csv writes a list without the unreadable ones.")


def _summary(report: dict[str, Any]) -> Iterator[tuple[str, str]]:
    hours = report["hours"]
    length = f"{hours:,.1f} hours" if hours >= 1 else f"{hours:.3f} hours ({hours * 60:.1f} minutes)"
    yield "Videos", f"{report['readable_videos']:,} readable of {report['videos']:,}; {length}"
    if report["examples"] != report["videos"]:
        yield "Examples", f"{report['examples']:,}"
    if report["columns"]:
        taken = report["columns"].items()
        yield (
            "Columns",
            ", ".join(f"{role}: {name or 'none'}" for role, name in taken if name or role == "label"),
        )
    yield from _class_rows(report)
    if not report["readable_videos"]:
        return
    yield "Duration", "{min:,.1f} to {max:,.1f} s; median {median:,.1f}".format(**report["duration"])
    yield "Codecs", _most(report["codecs"])
    yield "Sizes", _most(report["sizes"])
    yield "Frame rates", _most(report["rates"])
    spacing = report["frames_per_keyframe"]
    yield "Keyframes", "every {min:,.0f} to {max:,.0f} frames; median {median:,.0f}".format(**spacing)
    if spacing["median"] > 60:
        yield "", "far apart, so seeking to a clip is slow: `clippipes prepare` would help"
    yield "Audio", f"in {count_of(report['with_audio'], 'video')}"


def _class_rows(report: dict[str, Any]) -> Iterator[tuple[str, str]]:
    ranked = sorted(report["class_counts"].items(), key=lambda item: -item[1])
    filled, empty = [item for item in ranked if item[1]], [item for item in ranked if not item[1]]
    ratio = report["imbalance"]
    balance = "" if ratio is None else "; balanced" if ratio == 1 else f"; imbalance {ratio:.3g} to 1"
    yield "Classes", f"{len(ranked):,}{balance}" if ranked else "none"
    if len(filled) > 2 * _MOST_VALUES:
        yield "  largest", _most(dict(filled[:_MOST_VALUES]))
        yield "  smallest", _most(dict(filled[: -_MOST_VALUES - 1 : -1]))
    elif filled:
        yield "  examples", _most(dict(filled), len(filled))
    if empty:
        yield "  empty", _most(dict(empty))
    if ranked and report["unlabelled"]:
        yield "  no label", count_of(report["unlabelled"], "example")


def _most(counts: Mapping[str, int], most: int = _MOST_VALUES) -> str:
    shown = [f"{name} ({count:,})" for name, count in list(counts.items())[:most]]
    return ", ".join(shown) + (f" and {len(counts) - most:,} more" if len(counts) > most else "")


def _section(title: str, lines: list[str], most: int) -> None:
    if lines:
        say()
        say(f"{title}: {len(lines):,}")
    for line in lines[:most]:
        say(f"  {line}")
    if len(lines) > most:
        say(f"  and {len(lines) - most:,} more; --json lists them all")
