"""MXNet's RecordIO: the records of a `.rec` file, and the `.idx` that lists them."""

import os
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from analysis.errors import InputError
from analysis.io.text_lists import read_lines, split_fields
from trainers.data.images.encoded import MAX_BYTES, EncodedImages, file_stamp
from trainers.data.images.names import Names

MAGIC = struct.pack("<I", 0xCED7230A)
_PART = struct.Struct("<4sI")
_HEADER = struct.Struct("<IfQQ")
_WHOLE, _FIRST, _MIDDLE, _LAST = range(4)
# A writer starts a part only where the magic number happens to be in an image.
_MAX_PARTS = 10_000


class DamagedPackError(ValueError):
    pass


class CutOffError(DamagedPackError):
    def __init__(self) -> None:
        super().__init__("the pack ends inside this record")


class Record(NamedTuple):
    """One record of a pack, with its header decoded."""

    labels: tuple[float, ...]
    image: bytes
    """The encoded image. It is empty in insightface's header and identity records."""
    id: int
    end: int
    """The offset of the next record."""


def read_record(descriptor: int, offset: int) -> Record:
    parts: list[bytes] = []
    total = 0
    while True:
        magic, word = _PART.unpack(_read(descriptor, _PART.size, offset))
        kind, length = word >> 29, word & (2**29 - 1)
        if magic != MAGIC or kind not in ((_MIDDLE, _LAST) if parts else (_WHOLE, _FIRST)):
            raise DamagedPackError(f"no record starts at byte {offset:,}")
        if (total := total + length) > MAX_BYTES or len(parts) > _MAX_PARTS:
            raise DamagedPackError(
                f"over the limit of {MAX_BYTES >> 20} MB or {_MAX_PARTS:,} parts"
            )
        parts.append(_read(descriptor, length, offset + _PART.size))
        offset += _PART.size + length + -length % 4
        if kind in (_WHOLE, _LAST):
            break
    # MXNet splits a record wherever the magic number occurs in it, and drops those four bytes.
    data = MAGIC.join(parts)
    if len(data) < _HEADER.size:
        raise DamagedPackError("too short for a header")
    count, label, number, _ = _HEADER.unpack_from(data)
    if len(data) < (start := _HEADER.size + 4 * count):
        raise DamagedPackError("too short for its labels")
    labels = struct.unpack_from(f"<{count}f", data, _HEADER.size) if count else (label,)
    return Record(labels, data[start:], number, offset)


def _read(descriptor: int, length: int, offset: int) -> bytes:
    data = os.pread(descriptor, length, offset)
    if len(data) < length:
        raise CutOffError
    return data


def read_index(path: Path) -> dict[int, int]:
    """Each key's offset, in the order of the keys."""
    offsets: dict[int, int] = {}
    for number, line in read_lines(path):
        match split_fields(line):
            case [key, offset] if all(f.isdecimal() and len(f) < 19 for f in (key, offset)):
                if offsets.setdefault(int(key), int(offset)) != int(offset):
                    raise InputError(f"{path}, line {number}: key {key} comes twice")
            case _:
                raise InputError(
                    f"{path}, line {number}: expected a key and an offset, not {line[:80]!r}"
                )
    return dict(sorted(offsets.items()))


@dataclass(frozen=True, eq=False)
class RecordImages(EncodedImages):
    """A source whose images are the records at `offsets` in a `.rec` file."""

    keys: NDArray[np.unsignedinteger]
    offsets: NDArray[np.int64]
    names: Names | None = None
    """The images' paths from the pack's `.lst` file, if it has one."""

    def __len__(self) -> int:
        return len(self.keys)

    def name(self, index: int) -> str:
        return f"record {self.keys[index]}" if self.names is None else self.names[index]

    def all_names(self) -> Iterator[str]:
        return super().all_names() if self.names is None else iter(self.names)

    def stamps(self) -> NDArray[np.uint64]:
        return np.uint64(file_stamp(self.location)) ^ self.offsets.astype(np.uint64)

    def encoded(self, index: int) -> bytes:
        # Opened each time, so that no handle is shared by loader processes or left open.
        descriptor = os.open(self.location, os.O_RDONLY)
        try:
            return read_record(descriptor, int(self.offsets[index])).image
        finally:
            os.close(descriptor)
