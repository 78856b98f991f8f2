"""What commands print, and how they exit.

Results go to standard output, and everything else to standard error.
"""

import json
import sys
from collections.abc import Iterable
from dataclasses import asdict
from itertools import islice
from typing import Any

import typer

from clippipes.jobs.index import IndexReport
from clippipes.jobs.report import PrepareReport
from clippipes.masking import shown
from clippipes.pipes.pipe import Pipe

BAD_FILES, UNUSABLE = 1, 2
"""Exit codes."""

MOST_FILES = 20
"""Shown in a report as text."""


def say(line: object = "") -> None:
    encoding = sys.stdout.encoding or "utf-8"
    print(shown(line).encode(encoding, "backslashreplace").decode(encoding), flush=True)


def say_rows(rows: Iterable[tuple[str, object]], indent: int = 0) -> None:
    """Print names and values in two aligned columns."""
    cells = [(shown(name), value) for name, value in rows]
    width = max((len(name) for name, _ in cells), default=0)
    for name, value in cells:
        say(f"{' ' * indent}{name:<{width}}  {value}".rstrip())


def say_json(result: Any) -> None:
    print(json.dumps(result, indent=2, allow_nan=False), flush=True)


def complain(kind: str, message: object) -> None:
    print(f"{kind}: {shown(message)}", file=sys.stderr, flush=True)


def count_of(number: int, noun: str, plural: str | None = None) -> str:
    """Such as `1 video` and `1,200 videos`."""
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def size_of(count: float) -> str:
    """Bytes in decimal units, such as `1.5 MB`."""
    for unit in ("B", "kB", "MB", "GB", "TB"):
        if count < 1000 or unit == "TB":
            break
        count /= 1000
    return f"{count:,.{0 if unit == 'B' else 1}f} {unit}"


def finish(report: IndexReport | PrepareReport, summary: str, output: str, as_json: bool) -> None:
    """Print a job's report, and exit as it calls for."""
    if as_json:
        say_json(asdict(report))
    else:
        say(f"{summary}. {output} " + ("is ready." if report.complete else "waits for the other ranks."))
        if report.unreadable:
            say(f"{count_of(len(report.unreadable), 'file')} could not be read:")
            say_rows(islice(report.unreadable.items(), MOST_FILES), indent=2)
        if len(report.unreadable) > MOST_FILES:
            say(f"  and {len(report.unreadable) - MOST_FILES:,} more, which --json lists")
    if report.unreadable:
        raise typer.Exit(BAD_FILES)


def exit_on_failures(pipe: Pipe[Any]) -> None:
    """Each bad file has been warned of already."""
    if pipe.failures:
        raise typer.Exit(BAD_FILES)
