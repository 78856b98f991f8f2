import io
import random
from itertools import pairwise

import pytest

from clippipes.errors import StorageError, UsageError
from clippipes.storage.reader import Location, Reader, merge_ranges
from clippipes.storage.store import Storage
from clippipes.testing import FaultyFolder
from tests.storage.web import web_server

DATA = random.Random(0).randbytes(300_000)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "a").write_bytes(DATA)
    return FaultyFolder(tmp_path)


def test_merged_ranges_cover_their_input_and_leave_only_wide_gaps():
    draw = random.Random(0)
    for _ in range(200):
        ranges = [(at, at + draw.randint(1, 20)) for at in draw.choices(range(300), k=12)]
        merged = merge_ranges(ranges, gap=5)
        assert all(any(a <= start and end <= b for a, b in merged) for start, end in ranges)
        assert all(later[0] - earlier[1] > 5 for earlier, later in pairwise(merged))
    assert merge_ranges([(20, 30), (0, 10), (15, 16), (36, 40)], gap=5) == [(0, 30), (36, 40)]


def test_a_part_never_shows_its_neighbours(place):
    place.put("a", DATA[:5000])
    reader = Reader.at(place.storage, Location(f"{place.root}/a", offset=1000, size=500))
    assert reader.size == 500
    assert reader.read(400, 900) == DATA[1400:1500]
    assert reader.read(600, 900) == b""
    assert reader.open().read() == DATA[1000:1500]


def test_random_use_matches_a_file_in_memory(folder):
    draw, reader = random.Random(1), Reader.at(Storage(), Location(f"{folder.url}/a"))
    file, truth = reader.open(read_ahead=512), io.BytesIO(DATA)
    for _ in range(500):
        start, length = draw.randrange(len(DATA) + 1000), draw.randrange(30_000)
        if draw.random() < 0.2:
            reader.hold(start, start + length)
        elif draw.random() < 0.1:
            reader.keep_only([(start, start + length)])
        elif draw.random() < 0.5:
            assert file.seek(start) == truth.seek(start)
        assert reader.read(start + 9, start + length) == DATA[start + 9 : start + length]
        assert (file.read(length // 9), file.tell()) == (truth.read(length // 9), truth.tell())
    assert file.seek(-5, io.SEEK_END) == len(DATA) - 5


def test_held_bytes_cost_no_request_until_they_are_let_go(folder):
    reader = Reader.at(Storage(), Location(f"{folder.url}/a"))
    for start, end in [(200, 300), (400, 500), (600, 700), (100, 9000)]:
        reader.hold(start, end)
    folder.reset()
    assert reader.read(800, 9000) == DATA[800:9000] and folder.requests == 0
    assert reader.read(8000, 9100) == DATA[8000:9100] and folder.bytes_sent == 100
    reader.keep_only([])
    assert reader.held_bytes == 0


def test_sequential_reading_makes_few_requests(folder):
    file = Reader.at(Storage(), Location(f"{folder.url}/a")).open(read_ahead=4096)
    assert b"".join(iter(lambda: file.read(1000), b"")) == DATA
    assert folder.requests <= 8 and folder.bytes_sent == len(DATA)


def test_identity_changes_with_the_file(tmp_path):
    location = Location(str(tmp_path / "a"))
    identities = []
    for content in (b"one", b"three"):
        (tmp_path / "a").write_bytes(content)
        identities += [Reader.at(Storage(), location).identity() for _ in range(2)]
    assert identities[0] == identities[1] != identities[2] == identities[3]


class Pipe(io.BytesIO):
    def seekable(self):
        return False


class Trickle(io.BytesIO):
    def read(self, size=-1):
        return super().read(min(size, 7))


@pytest.mark.parametrize("wrap", [bytes, bytearray, memoryview, io.BytesIO, Pipe, Trickle])
def test_content_in_hand_is_read_like_a_file(wrap):
    reader = Reader.of(wrap(DATA[:100]))
    assert (reader.size, reader.read(10, 200)) == (100, DATA[10:100])


def test_a_folder_and_a_text_file_are_refused(tmp_path):
    with pytest.raises(StorageError, match="this is a folder"):
        Reader.at(Storage(), Location(str(tmp_path))).open().read()
    with pytest.raises(UsageError, match="'rb'"):
        Reader.of(io.StringIO("text"))


@pytest.mark.parametrize("name", ["a", "a%20b"])
def test_a_redirect_keeps_its_signature_and_has_its_spaces_escaped(tmp_path, name):
    (tmp_path / name.replace("%20", " ")).write_bytes(DATA)
    with web_server(tmp_path) as web:
        reader = Reader.at(Storage(), Location(f"{web.url}/signed/{name}"))
        assert (reader.size, reader.read(10, 200)) == (len(DATA), DATA[10:200])
