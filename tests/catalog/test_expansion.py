"""Small label files that stand for huge tables."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import clippipes as cp
from clippipes.containers import expansion
from tests.catalog.trees import write

LONG = "x" * 10_000 + ".mp4"


def repeated(value, rows):
    return pa.DictionaryArray.from_arrays(np.zeros(rows, np.int8), [value])


@pytest.fixture
def small_limit(monkeypatch):
    monkeypatch.setattr(expansion, "TABLE_BYTES_ALWAYS_ALLOWED", 1 << 20)


def assert_refused(path):
    with pytest.raises(cp.DatasetError, match=rf"{path.name}: its .* would expand past the limit"):
        cp.list_videos(path)


@pytest.mark.parametrize("nested", [False, True])
def test_a_kilobyte_that_stands_for_ten_gigabytes(tmp_path, nested):
    column = repeated(LONG, 1_000_000)
    table = pa.table({"path": pa.ListArray.from_arrays([0, len(column)], column) if nested else column})
    pq.write_table(
        table,
        path := tmp_path / "list.parquet",
        compression="zstd",
        store_schema=False,
        write_statistics=False,
    )
    assert path.stat().st_size < 3000
    assert_refused(path)


@pytest.mark.parametrize(
    ("column", "options"),
    [
        (lambda: pa.nulls(2_000_000, pa.int8()), {}),
        (lambda: pa.nulls(100, pa.binary(100_000)), {}),
        (lambda: [LONG] * 1000, {"column_encoding": "DELTA_BYTE_ARRAY", "use_dictionary": False}),
        (lambda: [{"text": LONG}] * 1000, {"data_page_version": "2.0"}),
        (lambda: pa.array([LONG] * 1000, pa.large_string()), {"row_group_size": 500}),
    ],
)
def test_other_encodings(tmp_path, small_limit, column, options):
    options = {"compression": "zstd", "write_statistics": False} | options
    pq.write_table(pa.table({"path": column()}), path := tmp_path / "list.parquet", **options)
    assert_refused(path)


def test_a_footer_that_understates_a_page(tmp_path, small_limit):
    path = tmp_path / "list.parquet"
    pq.write_table(
        pa.table({"path": [LONG * 1000]}),
        path,
        compression="zstd",
        use_dictionary=False,
        write_statistics=False,
    )
    rest, varint = 2 * pq.read_metadata(path).row_group(0).column(0).total_uncompressed_size, b""
    while rest:
        varint, rest = varint + bytes([rest & 127 | 128 * (rest > 127)]), rest >> 7
    path.write_bytes(path.read_bytes().replace(varint, b"\x82\x80\x80\x00"))
    assert pq.read_metadata(path).row_group(0).column(0).total_uncompressed_size == 1
    assert_refused(path)


def test_text_with_mostly_unwritten_cells(tmp_path, small_limit):
    records = [json.dumps({"path": "a.mp4", f"k{n}": 0}) for n in range(5000)]
    assert_refused(write(tmp_path / "list.jsonl", "\n".join(records)))
    header = ",".join(["path", *(f"k{n}" for n in range(3000))])
    assert_refused(write(tmp_path / "list.csv", header + "\na.mp4" * 3000))


@pytest.mark.parametrize("version", ["1.0", "2.0"])
def test_a_table_that_compresses_well_is_read(tmp_path, small_limit, version):
    rows = [
        {"path": f"videos/{n:09d}.mp4", "label": n % 3, "prompt": "Say what happens.", "at": [n, None]}
        for n in range(20_000)
    ]
    options = {"data_page_version": version, "dictionary_pagesize_limit": 9000, "write_page_checksum": True}
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "list.parquet", compression="zstd", **options)
    videos = cp.list_videos(tmp_path / "list.parquet")
    assert (len(videos), videos[19_999].path, videos[19_999].label) == (
        20_000,
        f"{tmp_path}/videos/000019999.mp4",
        1,
    )
