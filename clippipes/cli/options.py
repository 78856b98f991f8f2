"""The arguments and options that commands share."""

import inspect
import json
from collections.abc import Callable
from dataclasses import asdict, dataclass, fields, is_dataclass
from functools import wraps
from typing import Annotated, Any

from typer import Argument, Option

from clippipes.errors import UsageError
from clippipes.labels.roles import parse_columns
from clippipes.sources.videos.listing import ANY_SPLIT, Listing

SOURCE_HELP = (
    "A folder, glob, manifest, archive or prepared dataset: a path, or a URL such as s3://bucket/train."
)

Source = Annotated[str, Argument(metavar="SOURCE", help=SOURCE_HELP, show_default=False)]
Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]
Seed = Annotated[int, Option(min=0, metavar="N", help="Seeds the order, the clips and the crops.")]
Size = Annotated[int, Option(min=1, metavar="PIXELS", help="The height and width of the output.")]
BatchSize = Annotated[int, Option(min=1, metavar="N", help="Clips in a batch.")]
Cache = Annotated[str | None, Option(metavar="FOLDER", help="Cache remote bytes in this local folder.")]
Workers = Annotated[
    int | None, Option(min=0, metavar="N", help="Processes to use. By default, one for each core.")
]
Rank = Annotated[
    int | None,
    Option(
        min=0, metavar="N", help="This process's share of the job, from 0. Set automatically under torchrun."
    ),
]
WorldSize = Annotated[
    int | None, Option(min=1, metavar="N", help="How many ranks share the job. Use with --rank.")
]
StorageOptions = Annotated[
    list[str] | None,
    Option(
        "--storage-option",
        "--storage-options",
        metavar="KEY=VALUE",
        help="An fsspec option such as anon=true or endpoint_url=URL, or a JSON object of them. Repeatable.",
    ),
]
ColumnsOption = Annotated[
    list[str] | None,
    Option(
        "--columns",
        metavar="ROLE=COLUMN",
        help="A table's columns, such as path=0,label=verb,end=none; path.NAME=COLUMN adds a named stream.",
    ),
]
Records = Annotated[
    str | None,
    Option(metavar="KEY", help="The key that holds the records, in a JSON file with several lists."),
]
FrameFolders = Annotated[bool, Option("--frame-folders", help="Treat each folder of images as a video.")]
Frames = Annotated[
    str | None,
    Option(
        metavar="PATTERN",
        help="Which images are frames, such as 'img_*.jpg'; or stills, if all are separate pictures.",
    ),
]
Pixels = Annotated[
    str | None,
    Option(
        metavar="KIND",
        help="raw for depth maps, or index for masks. Set it by stream as depth=raw,mask=index.",
    ),
]
FrameRate = Annotated[
    float | None, Option(metavar="RATE", help="The frame rate of image folders. By default, 30.")
]


@dataclass(frozen=True, kw_only=True)
class SourceOptions:
    """How SOURCE is listed and labelled."""

    annotations: Annotated[
        str | None, Option(metavar="PATH", help="The label file, or folder of them, for SOURCE's videos.")
    ] = None
    annotation_format: Annotated[
        str | None, Option(metavar="NAME", help="The label file's format, if it cannot be detected.")
    ] = None
    split: Annotated[
        str | None, Option(metavar="NAME", help="The split, such as train or val. By default, all.")
    ] = None
    fold: Annotated[int | None, Option(min=0, metavar="N", help="The fold, as in UCF101 and HMDB51.")] = None
    classes: Annotated[
        str | None, Option(metavar="PATH", help="A file of class names that fixes the label order.")
    ] = None
    strict: Annotated[
        bool, Option("--strict", help="Fail if a label row has no video, or a video has no label row.")
    ] = False
    columns: ColumnsOption = None
    records: Records = None
    sidecars: Annotated[bool, Option("--sidecars", help="Read x.txt and x.json beside x.mp4.")] = False
    frame_folders: FrameFolders = False
    frames: Frames = None
    frame_rate: FrameRate = None
    index: Annotated[str | None, Option(metavar="PATH", help="An index from `clippipes index`.")] = None
    storage_option: StorageOptions = None

    @property
    def storage_options(self) -> dict[str, Any] | None:
        return parse_storage_options(self.storage_option)

    @property
    def labelling(self) -> Listing:
        given = {field.name: getattr(self, field.name) for field in fields(Listing)}
        given["columns"] = parse_columns(self.columns or ()) or None
        given["frame_folders"] = parse_frames(self.frames) or self.frame_folders
        given["split"] = self.split or ANY_SPLIT
        return Listing(**given)

    def keywords(self) -> dict[str, Any]:
        """For `list_videos` and the recipes."""
        return {**asdict(self.labelling), "index": self.index, "storage_options": self.storage_options}


@dataclass(frozen=True, kw_only=True)
class ClipOptions:
    """Which frames make a clip."""

    num_frames: Annotated[int, Option(min=1, metavar="N", help="Frames in a clip.")] = 16
    stride: Annotated[int, Option(min=1, metavar="N", help="Take every Nth frame.")] = 4
    fps: Annotated[
        float | None, Option(metavar="RATE", help="Resample to this rate first. By default, the video's own.")
    ] = None


def by_stream(given: str | None) -> Any:
    """One value, or a dict from NAME=VALUE pairs with commas between them."""
    if given is None or "=" not in given:
        return given
    return {name.strip(): value.strip() for name, _, value in (p.partition("=") for p in given.split(","))}


def parse_frames(given: str | None) -> Any:
    return by_stream(given) if given and "," in given else given


def parse_storage_options(given: list[str] | None) -> dict[str, Any] | None:
    """A value is text, unless it is true, false, null or JSON in brackets. Dots in a key nest it.

    Digits stay text, since a key or password may be all digits. Errors never quote a value.
    """
    options: dict[str, Any] = {}
    for item in given or ():
        if item.lstrip().startswith("{"):
            options |= _json(item)
            continue
        key, equals, value = item.partition("=")
        if not equals or not key:
            raise UsageError("--storage-option takes KEY=VALUE, such as anon=true, or a JSON object")
        *parents, name = key.split(".")
        place = options
        for parent in parents:
            if not isinstance(place := place.setdefault(parent, {}), dict):
                raise UsageError(f"--storage-option {key} cannot apply: {parent} already has a value")
        words = {"true": True, "false": False, "null": None, "none": None}
        place[name] = _json(value) if value.startswith(("{", "[")) else words.get(value.lower(), value)
    return options or None


def _json(text: str) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise UsageError(
            f"--storage-option is not valid JSON: {error.msg} at character {error.pos}; "
            "write it as '{\"anon\": true}', or as anon=true"
        ) from None


def with_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Spread each parameter that is a dataclass into options of its own, and gather them for the call."""
    parameters, groups = [], {}
    for parameter in inspect.signature(command).parameters.values():
        members = [parameter]
        if isinstance(parameter.annotation, type) and is_dataclass(parameter.annotation):
            members = list(inspect.signature(parameter.annotation).parameters.values())
            groups[parameter.name] = (parameter.annotation, [member.name for member in members])
        parameters += [member.replace(kind=inspect.Parameter.KEYWORD_ONLY) for member in members]

    @wraps(command)
    def run(**values: Any) -> None:
        for name, (group, names) in groups.items():
            values[name] = group(**{field: values.pop(field) for field in names})
        command(**values)

    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run
