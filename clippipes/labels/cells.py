"""Cells to Python values and back: lists that are written as text, dotted names, and columns of values."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

FORMULA_MARKS = ("=", "+", "-", "@")
"""A spreadsheet keeps a cell that begins with one of these as text only behind an apostrophe."""
_GUARDED = r"^'('*[\s\v\x1c-\x1f\x85\pZ]*[=+@-])"  # Arrow's `\s` is ASCII alone, unlike Python's.

_INTEGER = r"^-?(0|[1-9][0-9]{0,17})$"
_DECIMAL = r"^-?((0|[1-9][0-9]{0,14})(\.[0-9]*)?|\.[0-9]+)([eE][+-][0-9]{1,3})?$"
_TOKEN = re.compile(
    r"""u?'[^'\\]*(?:\\.[^'\\]*)*'|u?"[^"\\]*(?:\\.[^"\\]*)*"|np\.\w+\(([^()]*)\)|[\w.+-]+(?::[0-9.]+)*|[^\s,:]"""
)
_STRING = re.compile(r"""'[^']*'|"[^"]*\"""")
_STRINGS = re.compile(rf"\[(?:(?:{_STRING.pattern}),? *)+\]")
_JSON = json.JSONDecoder()
_ESCAPE = re.compile(r"\\(x[0-9a-f]{2}|u[0-9a-f]{4}|U[0-9a-f]{8}|.)")
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r", "\\": "\\", "'": "'", '"': '"'}
_WORDS = {"None": None, "True": True, "False": False}
_BLOCK_ROWS = 400  # So few that their objects are freed before the garbage collector takes them for old.


def parsed(cell: Any) -> Any:
    """The list or dict that a text cell spells as JSON, Python or numpy print it; any other cell as it is."""
    if type(cell) is not str or cell[:1] + cell[-1:] not in ("[]", "{}", "()"):
        return cell
    is_plain = "\\" not in cell
    if is_plain and cell[1] in "'\"" and _STRINGS.fullmatch(cell):  # Captions, with quotes of either kind.
        return [text[1:-1] for text in _STRING.findall(cell)]
    try:
        value, end = _JSON.raw_decode(cell.replace("'", '"') if is_plain and '"' not in cell else cell)
        return value if end == len(cell) else cell
    except (ValueError, RecursionError):
        pass
    with suppress(ValueError, IndexError, TypeError, OverflowError):
        if cell[0] != "(" or "," in cell:
            return _from_python(cell)
    return cell


def _from_python(text: str) -> Any:
    stack: list[list[Any]] = [[]]
    for match in _TOKEN.finditer(text):
        token = match[1] or match[0]
        if token in "[({" and len(stack) < 32:
            stack.append([])
        elif token in "])}":
            items = stack.pop()
            stack[-1].append(dict(zip(items[::2], items[1::2], strict=True)) if token == "}" else items)
        elif token[-1] in "'\"" and len(token) > 1:
            stack[-1].append(_ESCAPE.sub(_unescaped, token.removeprefix("u")[1:-1]))
        elif token in _WORDS or re.fullmatch(r"[0-9]+(:[0-9.]+)+", token):  # A bare h:mm:ss stays text.
            stack[-1].append(_WORDS.get(token, token))
        else:
            stack[-1].append(int(token) if token.lstrip("-").isdecimal() else float(token))
    [[value]] = stack
    return value


def _unescaped(match: re.Match[str]) -> str:
    return chr(int(match[1][1:], 16)) if len(match[1]) > 1 else _ESCAPES.get(match[1], match[0])


def first_values(column: pa.Array | pa.ChunkedArray) -> list[Any]:
    """A sample of the cells that are not empty, parsed."""
    head = column[:100].drop_null()
    return [parsed(cell) for cell in (head if len(head) else column.drop_null()[:100]).to_pylist()]


def holds_lists(column: pa.Array | pa.ChunkedArray) -> bool:
    values = first_values(column)
    return 2 * sum(isinstance(value, list) for value in values) >= max(1, len(values))


def parsed_blocks(column: pa.Array) -> Iterator[tuple[int, list[Any]]]:
    """Each block's first row, and its parsed cells. Python's objects take several times Arrow's room."""
    for first in range(0, len(column), _BLOCK_ROWS):
        yield first, list(map(parsed, column[first : first + _BLOCK_ROWS].to_pylist()))


def get_field(record: Mapping[str, Any], name: str) -> Any:
    """Look up a column, or a nested value by its dotted name, as `columns=` and `caption=` do.

    Lists and objects that are stored as text are parsed when the name reaches into them.

    Args:
        record: A sample, a `Video.extras` or any other mapping.
        name: A key, or steps joined by dots, such as `"meta.file"`. A key that itself contains the dots
            takes precedence. In a list, a number selects one element, and may be negative; `*` selects
            every element; and a field name selects that field of every element.

    Returns:
        The value, or `None` if there is no such field or element.

    Raises:
        AttributeError: `name` is not a string.

    Example:
        >>> cp.get_field({"captions": [{"text": "A kite."}, {"text": "A boat."}]}, "captions.1.text")
        'A boat.'
    """
    return field_of(record, name.split("."))


def field_of(value: Any, steps: Sequence[str]) -> Any:
    if not steps:
        return value
    value, step = parsed(value), steps[0]
    if isinstance(value, Mapping):  # A key may have dots of its own.
        length = next((n for n in range(len(steps), 0, -1) if ".".join(steps[:n]) in value), 0)
        return field_of(value[".".join(steps[:length])], steps[length:]) if length else None
    if not isinstance(value, list | tuple):
        return None
    if re.fullmatch(r"-?[0-9]{1,9}", step):
        return field_of(value[int(step)], steps[1:]) if -len(value) <= int(step) < len(value) else None
    items = [field_of(item, steps[step == "*" :]) for item in value]
    return items if not items or any(item is not None for item in items) else None


def column_of(values: list[Any]) -> pa.Array:
    """Values that share no type are kept as text, which `parsed` reads back."""
    with suppress(pa.ArrowException, OverflowError, UnicodeError, TypeError):
        column = pa.array(values)
        if not (_lists_records(column.type) and _gains_keys(values, column.type)):
            return column
    values = [None if isinstance(v, float) and v != v else v for v in values]  # As pandas marks a gap.
    texts = (v if isinstance(v, str | None) else json.dumps(v, default=_plain) for v in values)
    return pa.array([text and text.encode(errors="replace").decode() for text in texts], pa.string())


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)


def _lists_records(kind: pa.DataType) -> bool:
    return bool(pa.types.is_list(kind)) and "struct<" in str(kind)


def _gains_keys(values: list[Any], kind: pa.DataType) -> bool:
    """Arrow gives each record the keys of all, and a chat template takes a `video` of None for a video."""
    values = [value for value in values if value is not None]
    if pa.types.is_list(kind):
        return _gains_keys([item for value in values for item in value], kind.value_type)
    return bool(pa.types.is_struct(kind)) and (
        any(len(record) != kind.num_fields for record in values)
        or any(_gains_keys([record.get(own.name) for record in values], own.type) for own in kind)
    )


def joined(pieces: list[pa.Array]) -> pa.Array:
    """One array of `pieces`, whose memory goes back to the system."""
    whole = None
    if len({piece.type for piece in pieces if _lists_records(piece.type)}) < 2:
        with suppress(pa.ArrowException):
            tables = (pa.table({"": piece}) for piece in pieces)
            whole = pa.concat_arrays(pa.concat_tables(tables, promote_options="permissive")[0].chunks)
    if whole is None:
        whole = column_of([value for piece in pieces for value in piece.to_pylist()])
    pieces.clear()
    pa.default_memory_pool().release_unused()
    return whole


def record_columns(records: Sequence[Mapping[str, Any]]) -> dict[str, pa.Array]:
    """A column for each key of any record."""
    return {
        str(key).encode(errors="replace").decode(): column_of([record.get(key) for record in records])
        for key in dict.fromkeys(key for record in records for key in record)
    }


def extras_column(columns: Mapping[str, pa.Array]) -> dict[str, pa.Array]:
    """The catalog's `extras` column by name, or nothing where there are no columns."""
    return {"extras": pa.StructArray.from_arrays(list(columns.values()), list(columns))} if columns else {}


def struct_columns(values: pa.StructArray | None) -> dict[str, pa.Array]:
    """A column for each field, as of `extras`."""
    return {} if values is None else dict(zip(values.type.names, values.flatten(), strict=True))


def typed(cells: pa.Array, decimal_comma: bool) -> pa.Array:
    """A CSV's text as numbers where every cell is one. Leading zeros mark an id, which stays text."""
    if not pa.types.is_string(cells.type):
        return cells
    pointed = pc.replace_substring(cells, ",", ".") if decimal_comma else cells
    for pattern, kind in ((_INTEGER, pa.int64()), (_DECIMAL, pa.float64())):
        if all(
            pc.all(pc.match_substring_regex(part, pattern), min_count=0).as_py()
            for part in (pointed[:100], pointed)
        ):
            return pointed.cast(kind) if cells.null_count < len(cells) else cells
    is_guarded = pc.starts_with(cells, "'").true_count
    return pc.replace_substring_regex(cells, _GUARDED, r"\1") if is_guarded else cells
