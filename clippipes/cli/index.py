"""`clippipes index`."""

from dataclasses import asdict
from itertools import islice
from typing import Annotated

import typer
from typer import Option

from clippipes.cli.options import Json, Source, StorageOptions, parse_storage_options
from clippipes.cli.output import BAD_FILES, count_of, say, say_json, say_rows
from clippipes.jobs.index import IndexReport, build_index
from clippipes.jobs.prepare import PrepareReport

Workers = Annotated[
    int | None, Option(min=0, metavar="N", help="Processes to use. By default, one for each core.")
]
Rank = Annotated[
    int | None, Option(min=0, metavar="N", help="Which share to do, from 0. Under torchrun, this is set.")
]
WorldSize = Annotated[int | None, Option(min=1, metavar="N", help="How many shares there are, with --rank.")]

_SHOWN_FILES = 20


def index(
    source: Source,
    output: Annotated[
        str, Option("--output", "-o", metavar="INDEX", help="The Parquet file to write: a path or a URL.")
    ],
    workers: Workers = None,
    rank: Rank = None,
    world_size: WorldSize = None,
    storage_option: StorageOptions = None,
    as_json: Json = False,
) -> None:
    """Store every video's frame table, so that a clip costs one request.

    Pass the result to a recipe as index=. Run it again to carry on after a kill, or to take in new and
    changed files. It exits 1 if a file is unreadable; the index is written all the same.
    """
    options = parse_storage_options(storage_option)
    report = build_index(
        source, output, storage_options=options, workers=workers, rank=rank, world_size=world_size
    )
    finish(report, f"Scanned {report.scanned:,} of {count_of(report.videos, 'video')}", output, as_json)


def finish(report: IndexReport | PrepareReport, summary: str, output: str, as_json: bool) -> None:
    """Print a job's report, and exit as it calls for."""
    if as_json:
        say_json(asdict(report))
    else:
        say(f"{summary}. {output} " + ("is ready." if report.complete else "waits for the other ranks."))
        if report.unreadable:
            say(f"{count_of(len(report.unreadable), 'file')} could not be read:")
            say_rows(islice(report.unreadable.items(), _SHOWN_FILES), indent=2)
        if len(report.unreadable) > _SHOWN_FILES:
            say(f"  and {len(report.unreadable) - _SHOWN_FILES:,} more, which --json lists")
    if report.unreadable:
        raise typer.Exit(BAD_FILES)
