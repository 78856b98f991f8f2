"""The `clippipes` command."""

import warnings
from collections.abc import Callable, Sequence
from typing import Annotated, Any

import typer

from clippipes import __version__
from clippipes.cli.bench import bench
from clippipes.cli.check import check
from clippipes.cli.demo import demo
from clippipes.cli.index import index
from clippipes.cli.options import with_option_groups
from clippipes.cli.output import UNUSABLE, complain
from clippipes.cli.prepare import prepare
from clippipes.cli.preview import preview
from clippipes.errors import ClipPipesError

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)

COMMANDS: list[Callable[..., None]] = [demo, check, preview, bench, index, prepare]

for _command in COMMANDS:
    app.command()(with_option_groups(_command))


def _print_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"clippipes {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Look at, check and speed up video datasets, on disk or in object storage.

    Exit codes: 0 all is well, 1 bad files were found, 2 a mistake in the command or an unusable input.
    """


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit code."""
    with warnings.catch_warnings():
        warnings.showwarning = _show_warning
        try:
            app(args=argv, prog_name="clippipes")
        except ClipPipesError as error:
            complain("error", "; ".join(str(error).splitlines()))
            return UNUSABLE
        except SystemExit as stop:
            return int(stop.code or 0)
    return 0


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    for line in str(message).splitlines():
        complain("warning", line)
