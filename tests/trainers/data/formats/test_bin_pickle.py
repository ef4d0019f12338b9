import contextlib
import os
import pickle
import struct
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from analysis.errors import InputError
from trainers.data.formats import bin_pickle
from trainers.data.formats.bin_pickle import index_bin, read_string

IMAGE_FORMS = {
    "bytes": bytes,
    "array": lambda data: np.frombuffer(data, np.uint8),
    "column": lambda data: np.frombuffer(data, np.uint8).reshape(-1, 1).copy(),
}
FLAG_FORMS = {
    "bools": list,
    "integers": lambda flags: tuple(map(int, flags)),
    "array": np.array,
    "integer array": lambda flags: np.array(flags, np.int64),
    "scalars": lambda flags: list(np.array(flags)),
}


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return tmp_path_factory.mktemp("bin") / "set.bin"


def read(path, content=None):
    if content is not None:
        path.write_bytes(content)
    offsets, mated = index_bin(path)
    with path.open("rb") as opened:
        return [read_string(opened, offset) for offset in offsets], mated.tolist()


image = st.binary(min_size=2, max_size=400)


@settings(max_examples=100)
@given(
    st.lists(st.tuples(image, image, st.booleans()), min_size=1, max_size=6),
    st.sampled_from(list(IMAGE_FORMS.values())),
    st.sampled_from(list(FLAG_FORMS.values())),
    st.integers(1, 5),
)
def test_whatever_pickle_writes_is_read_back(file, pairs, image_form, flag_form, protocol):
    images, flags = [data for pair in pairs for data in pair[:2]], [pair[2] for pair in pairs]
    content = pickle.dumps(([image_form(data) for data in images], flag_form(flags)), protocol)
    assert read(file, content) == (images, flags)


def test_real_files_read_as_pickle_reads_them(real_data):
    paths = sorted((real_data / "containers/bin").glob("*.bin"))
    assert len(paths) == 5
    for path in paths:
        images, flags = pickle.loads(path.read_bytes(), encoding="bytes")
        assert read(path) == ([bytes(data) for data in images], [bool(flag) for flag in flags])


@pytest.mark.parametrize("protocol", [2, 4])
def test_code_in_a_file_is_named_and_not_run(file, tmp_path, protocol):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    with pytest.raises(InputError, match=r"asks to run '\w+\.mkdir'"):
        read(file, pickle.dumps(([MakesAFolder(), b"ab"], [True]), protocol))
    assert not (tmp_path / "made").exists()


class HugeArray:
    def __reduce__(self):
        return np.ndarray, ((1 << 40,),)


@pytest.mark.parametrize(
    "content",
    [
        b"\x80\x04\x8e" + struct.pack("<Q", 1 << 40),
        b"\x80\x05\x96" + struct.pack("<Q", 1 << 33),
        b"\x80\x04\x95" + struct.pack("<Q", 1 << 40) + b"].",
        b"\x80\x02]r" + struct.pack("<I", (1 << 31) - 1) + b".",
        pickle.dumps(([HugeArray(), HugeArray()], [True])),
        b"\x80\x02]" + b"\x85" * 5000 + b".",
    ],
    ids=["bytes", "bytearray", "frame", "memo", "array", "nesting"],
)
def test_claimed_sizes_are_not_allocated(file, content):
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match="damaged"):
            read(file, content)
        assert tracemalloc.get_traced_memory()[1] < 1 << 20
    finally:
        tracemalloc.stop()


def test_an_endless_file_is_refused(file, monkeypatch):
    monkeypatch.setattr(bin_pickle, "MAX_INSTRUCTIONS", 100)
    with pytest.raises(InputError, match="over 100 instructions"):
        read(file, b"\x80\x02" + b"]" * 200 + b".")


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (([b"ab"] * 3, [True]), "3 images for 1 pairs"),
        (([np.zeros((4, 4, 3), np.uint8)] * 2, [True]), "arrays of pixels"),
        (([b"ab"] * 2, np.array([0.5])), "not true or false"),
        (([], []), "does not hold"),
        ({"images": []}, "EMPTY_DICT"),
    ],
)
def test_other_pickles_are_refused_with_the_cause(file, value, message):
    with pytest.raises(InputError, match=message):
        read(file, pickle.dumps(value))


@settings(max_examples=120)
@given(st.integers(2, 5), st.data())
def test_a_damaged_file_is_read_or_refused(file, protocol, data):
    images = [np.arange(5, dtype=np.uint8), b"abc"]
    content = bytearray(pickle.dumps((images, [np.True_]), protocol))
    place = st.integers(0, len(content) - 1)
    with pytest.raises(InputError):
        read(file, content[: data.draw(place)])
    for at, byte in data.draw(st.lists(st.tuples(place, st.integers(0, 255)), max_size=3)):
        content[at] = byte
    with contextlib.suppress(InputError):
        found, flags = read(file, content)
        assert len(found) == 2 * len(flags)
