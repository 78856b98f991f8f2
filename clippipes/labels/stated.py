"""The sizes, rates and lengths that a table states for its files, so that planning need not open them."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from clippipes.errors import DatasetError
from clippipes.labels.roles import INFO_ROLES, Columns, Unsettled
from clippipes.labels.rows import Notes
from clippipes.labels.segments import seconds
from clippipes.labels.table import Table

_RATIO = r"^(?P<frames>[0-9]+)/(?P<seconds>[0-9]+)$"  # As ffprobe prints a rate.


def stated_column(
    table: Table, given: Columns, segments: dict[str, pa.Array], notes: Notes
) -> dict[str, pa.Array]:
    """The catalog's `stated`, if `columns=` names those roles. It is 0 in a row that lacks one."""
    named = {role: str(given[role]) for role in INFO_ROLES if given.get(role) is not None}
    if not named:
        return {}
    values = {role: _numbers(table, column) for role, column in named.items()}
    with np.errstate(all="ignore"):
        fps = values["fps"] if "fps" in values else values["num_frames"] / values["duration"]
        ends = (np.asarray(segments.get(f"end_{unit}", np.nan), float) for unit in ("seconds", "frame"))
        reach = np.fmax(np.ceil(next(ends) * fps - 1e-3), next(ends))
        frames = values.get(
            "num_frames", np.floor(values["duration"] * fps + 0.25) if "duration" in values else reach
        )
        columns = {"num_frames": frames, "width": values["width"], "height": values["height"], "fps": fps}
        is_known = np.all([(own > 0) & (own < 1 << 31) for own in columns.values()], 0)
    length = named.get("num_frames") or named.get("duration")
    if not length and not {"end_seconds", "end_frame"} & set(segments):
        raise DatasetError(f"{table.url}: columns= names no length; add `num_frames` or `duration`")
    if (reach > frames + fps).mean() > 0.25:
        raise DatasetError(
            f"{table.where(int((reach > frames + fps).argmax()))}: its segment ends after `{length}`, which "
            "must be the whole file's length. If that column is the segment's length, leave it out of "
            "columns=, and name `fps`"
        )
    if not is_known.all():
        notes.add(
            f"{(~is_known).sum()} row(s) state no size, rate or length, so `video.info` and batch_by_shape "
            f"treat them as unreadable (the first is {table.where(int(is_known.argmin()))})"
        )
    arrays = {
        name: np.where(is_known, own, 0).astype("f8" if name == "fps" else "i4")
        for name, own in columns.items()
    }
    arrays["is_whole"] = np.full(len(fps), bool(length))
    return {"stated": pa.StructArray.from_arrays(list(arrays.values()), list(arrays))}


def _numbers(table: Table, column: str) -> np.ndarray:
    """NaN for an empty cell."""
    values = table.columns[column]
    if pa.types.is_string(values.type) and (ratios := pc.extract_regex(values, _RATIO)).null_count < len(
        values
    ):
        above, below = (np.asarray(pc.struct_field(ratios, [at]).cast(pa.float64())) for at in (0, 1))
        plain = Table(
            table.url, {column: pc.if_else(ratios.is_valid(), None, values)}, table.where, table.delimiter
        )
        with np.errstate(all="ignore"):
            return np.fmax(above / below, _numbers(plain, column))  # type: ignore[no-any-return]
    try:
        return np.asarray(seconds(table, column))
    except Unsettled as error:
        raise DatasetError(
            f"{str(error).rpartition('; ')[0]}; write a number there, or leave it empty"
        ) from None
