import gzip
import random
import struct
from collections import Counter

import pytest
from tfrecord import TFRecordWriter, example_pb2
from torch.utils.data import default_collate

import clippipes as cp
from clippipes.recipes import balanced_batches
from clippipes.testing import check_pipe
from tests.storage.web import web_server

NAMES = ["ant", "bee", "cat", "dog", "eel"]
SIZES = [13, 20, 7, 31, 19]


def write(path, numbers, padding=0):
    """Records written by the tfrecord package."""
    path.parent.mkdir(parents=True, exist_ok=True)
    writer = TFRecordWriter(str(path))
    for number in numbers:
        writer.write({"number": (number, "int"), "pad": (bytes(padding + number % 5), "byte")})
    writer.close()
    return path


def framed(*payloads):
    crc = TFRecordWriter.masked_crc
    return b"".join((n := struct.pack("<Q", len(data))) + crc(n) + data + crc(data) for data in payloads)


def numbers_in(data):
    return example_pb2.Example.FromString(data).features.feature["number"].int64_list.value


def parse(data):
    return {"number": numbers_in(data)[0]}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A file a class. Record number n has label n // 100."""
    root = tmp_path_factory.mktemp("records")
    for label, (name, size) in enumerate(zip(NAMES, SIZES, strict=True)):
        write(root / f"{name}.tfrecord", range(100 * label, 100 * label + size))
    (root / "ant.tfrecord.index").write_text("0 0\n")
    return root


def test_a_folder_pattern_or_list_is_labelled_by_file(folder):
    numbers = [100 * label + n for label, size in enumerate(SIZES) for n in range(size)]
    expected = [{"label": n // 100, "index": i, "valid": True, "number": n} for i, n in enumerate(numbers)]
    for source in (folder, f"{folder}/*.tfrecord", [folder / f"{name}.tfrecord" for name in NAMES]):
        pipe = cp.list_tfrecords(source)
        assert (len(pipe), pipe.classes) == (90, NAMES)
        assert list(pipe.parse_records(parse)) == expected


def test_labels_from_order_pairs_classes_or_a_function(folder):
    def named(pipe):
        return pipe.classes, Counter(record.label for record in pipe)

    ant, bee, cat = (folder / f"{name}.tfrecord" for name in NAMES[:3])
    assert named(cp.list_tfrecords([bee, ant])) == (["bee", "ant"], {0: 20, 1: 13})
    assert named(cp.list_tfrecords([bee, ant], classes=NAMES)) == (NAMES, {1: 20, 0: 13})
    assert named(cp.list_tfrecords([(ant, "y"), (bee, "x"), (cat, "y")])) == (["x", "y"], {1: 20, 0: 20})
    assert named(cp.list_tfrecords({ant: 2, cat: 0})) == (["0", "1", "2"], {2: 13, 0: 7})
    assert [record.label for record in cp.list_tfrecords(cat, label=numbers_in)] == list(range(200, 207))
    parity = cp.list_tfrecords(cat, label=lambda data: [b"even", b"odd"][numbers_in(data)[0] % 2])
    assert named(parity) == (["even", "odd"], {0: 4, 1: 3})
    assert named(cp.list_tfrecords(cat, label=lambda data: None)) == (None, {-1: 7})


def test_five_files_give_exact_batches_of_five_by_six(folder, s3):
    remote = cp.list_tfrecords(s3.upload(folder), storage_options=s3.storage_options)
    s3.latency_seconds = 0.003
    runs = []
    for records, workers in ((cp.list_tfrecords(folder), 2), (remote, 0)):
        pipe = balanced_batches(records, classes_per_batch=5, examples_per_class=6)
        batches = list(cp.Loader(pipe.parse_records(parse).map(default_collate), num_workers=workers))
        assert [batch["label"].bincount().tolist() for batch in batches] == [[6] * 5] * 3
        assert all((batch["number"] // 100).equal(batch["label"]) for batch in batches)
        runs.append([batch["number"].tolist() for batch in batches])
    assert runs[0] == runs[1]


def test_a_web_folder(folder):
    with web_server(folder) as web:
        assert list(cp.list_tfrecords(web.url).parse_records(parse)) == list(
            cp.list_tfrecords(folder).parse_records(parse)
        )


def test_the_contract(folder):
    check_pipe(lambda: cp.list_tfrecords(folder).batch_by_class(3, 5).shard().parse_records(parse))


def test_padding_and_results_that_are_not_dicts(tmp_path):
    (tmp_path / "a").write_bytes(framed(b"", b"abc", b""))
    records = cp.list_tfrecords(tmp_path / "a")
    assert [record.data for record in records.read_ranges()] == [b"", b"abc", b""]
    batches = records.batch(2).shard(tail="pad").parse_records(len)
    assert [(s["data"], s["valid"]) for batch in batches for s in batch] == [
        (0, True),
        (3, True),
        (0, True),
        (0, False),
    ]
    with pytest.raises(ZeroDivisionError) as raised:
        list(records.parse_records(lambda data: 1 / len(data)))
    assert "record 0" in raised.value.__notes__[0]


def test_remote_listing_takes_a_few_requests_and_is_remembered(tmp_path, s3):
    url = s3.upload(write(tmp_path / "a.tfrecord", range(2000), padding=1000))
    for most, options in ((3, {}), (1, {}), (3, {"label": numbers_in})):
        s3.reset_counts()
        assert len(cp.list_tfrecords(url, storage_options=s3.storage_options, **options)) == 2000
        assert s3.requests <= most
    s3.upload(write(tmp_path / "a.tfrecord", range(3)))
    assert len(cp.list_tfrecords(url, storage_options=s3.storage_options)) == 3


def test_damage_is_found_whether_or_not_records_are_parsed(tmp_path):
    (tmp_path / "a").write_bytes(framed(b"first", b"second").replace(b"second", b"sekond"))
    records = cp.list_tfrecords(tmp_path / "a")
    for use in (
        records.read_ranges,
        lambda: records.parse_records(bytes),
        lambda: cp.list_tfrecords(tmp_path / "a", label=len),
    ):
        with pytest.raises(cp.DatasetError, match="/a: the record at byte 21 fails its checksum"):
            list(use())


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "no records"),
        (b"path,label\na.mp4,0\n", "not a TFRecord"),
        (gzip.compress(framed(b"abc")), "compressed"),
        (framed(b"abc", b"def")[:-1], "truncated inside the record at byte 19"),
        (framed(b"abc") + bytes(5), "truncated"),
        (framed(b"abc") + bytes(16), "length of the record at byte 19"),
        ((size := struct.pack("<Q", 2**63)) + TFRecordWriter.masked_crc(size), "past the limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_by_name(tmp_path, content, cause):
    (tmp_path / "bad.tfrecord").write_bytes(content)
    with pytest.raises(cp.DatasetError, match=f"bad.tfrecord.*{cause}"):
        cp.list_tfrecords(tmp_path)


def test_refused_arguments(folder, tmp_path):
    ant = folder / "ant.tfrecord"
    for source, options, cause in [
        (tmp_path, {}, "no TFRecord files"),
        (tmp_path / "absent", {}, "no such file"),
        ([], {}, "empty"),
        ([3], {}, "not a path"),
        ({ant}, {}, "no order"),
        ([(ant, 0), ant], {}, "mixes"),
        ([(ant, 0)], {"label": len}, "mixes"),
        ([(ant, 0), (ant, "x")], {}, "only names"),
        ([(ant, 2)], {"classes": ["x", "y"]}, "below 2"),
        (ant, {"label": "number"}, "pass a function"),
        (ant, {"label": lambda data: 0.5}, "0.5 cannot be a label"),
        (ant, {"classes": ["x"]}, "'ant' is not one of"),
    ]:
        with pytest.raises(cp.ClipPipesError, match=cause):
            cp.list_tfrecords(source, **options)


def test_fuzzed_files_never_give_wrong_bytes(tmp_path):
    payloads, chance, refused = [b"one", b"", b"three" * 9, b"four"], random.Random(0), 0
    good = framed(*payloads)
    for number in range(150):
        content = bytearray(good[: chance.randrange(len(good))] if number % 3 == 0 else good)
        for _ in range(number % 3):
            content[chance.randrange(len(good))] = chance.randrange(256)
        (tmp_path / "a").write_bytes(content)
        try:
            found = [record.data for record in cp.list_tfrecords(tmp_path / "a").read_ranges()]
        except cp.DatasetError:
            refused += 1
        else:
            assert found == payloads[: len(found)]
            assert framed(*found) == content
    assert refused > 135
