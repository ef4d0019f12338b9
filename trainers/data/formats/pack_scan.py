"""Finds which records of a RecordIO pack are images, and of which class."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from analysis.errors import InputError
from analysis.io.progress import progress
from trainers.data.formats.pack_lists import UNKNOWN
from trainers.data.images.recordio import CutOffError, DamagedPackError, read_index, read_record
from trainers.data.reading.reader import ReadOptions

# Above this, a float32 label no longer tells neighbouring classes apart.
_MAX_CLASS = 2**24


@dataclass
class Scan:
    """The image records of a pack, in the order of their keys."""

    keys: list[int] = field(default_factory=list)
    offsets: list[int] = field(default_factory=list)
    classes: list[int] = field(default_factory=list)
    faults: dict[int, str] = field(default_factory=dict)
    """Why an image cannot be read, by its position in the lists above."""
    cut_off: list[int] = field(default_factory=list)
    """The positions of the images that lie beyond the end of a truncated file."""


def scan_pack(file: Path, options: ReadOptions) -> Scan:
    """Read every record's label, skip the records that are not images, and report truncation."""
    index, size = file.with_suffix(".idx"), file.stat().st_size
    descriptor = os.open(file, os.O_RDONLY)
    try:
        offsets = read_index(index) if index.exists() else _own_index(descriptor, file, options)
        images_end = _images_end(descriptor, offsets)
        scan, listed_end, lost = Scan(), 0, 0
        with progress(f"Reading the labels of {file}", len(offsets)) as advance:
            for key, offset in offsets.items():
                advance(1)
                try:
                    record = read_record(descriptor, offset)
                except DamagedPackError as error:
                    listed_end = size if offset >= listed_end else listed_end
                    lost += isinstance(error, CutOffError)
                    if images_end is not None and key >= images_end:
                        continue
                    if isinstance(error, CutOffError):
                        scan.cut_off.append(len(scan.keys))
                    label, scan.faults[len(scan.keys)] = UNKNOWN, str(error)
                else:
                    listed_end = max(listed_end, record.end)
                    is_image = images_end is not None and 0 < key < images_end
                    if not record.image and len(record.labels) > 1 and not is_image:
                        continue
                    value = record.labels[0]
                    label = int(value) if 0 <= value <= _MAX_CLASS and not value % 1 else UNKNOWN
                    if label == UNKNOWN:
                        scan.faults[len(scan.keys)] = f"its label, {value:g}, is no class number"
                scan.keys.append(key)
                scan.offsets.append(offset)
                scan.classes.append(label)
    finally:
        os.close(descriptor)

    if lost:
        _cut_off(
            f"{file} is cut off: it ends at byte {size:,}, before {lost:,} of the "
            f"{len(offsets):,} records that {index.name} lists",
            options,
        )
    elif images_end is not None and len(scan.keys) < images_end - 1:
        _cut_off(
            f"{index if index.exists() else file} is cut off: it has {len(scan.keys):,} of the "
            f"pack's {images_end - 1:,} images",
            options,
        )
    elif index.exists() and listed_end < size:
        options.problems.warn(
            f"{index} lists none of the last {size - listed_end:,} bytes of {file.name}. If the "
            "index is cut off, delete it: the pack can be read without."
        )
    if len(scan.faults) == len(scan.keys):
        reason = next(iter(scan.faults.values()), "it lists none")
        raise InputError(f"no image of {file} can be read ({reason}). Is {index.name} its index?")
    return scan


def _cut_off(message: str, options: ReadOptions) -> None:
    if options.bad_images == "skip":
        options.problems.warn(f"{message}.")
    else:
        options.problems.error(f"{message}. Copy it again, or set `bad_images: skip`.")


def _images_end(descriptor: int, offsets: dict[int, int]) -> int | None:
    """The key after the last image, if the pack has insightface's header record."""
    try:
        header = read_record(descriptor, offsets[0])
    except (KeyError, DamagedPackError):
        return None
    if header.image or len(header.labels) < 2 or not 1 <= header.labels[0] < 2**40:
        return None
    # In a pack as large as Glint360K, float32 rounds this number. Take the least that it can be.
    return int(header.labels[0]) - int(np.spacing(np.float32(header.labels[0])) / 2)


def _own_index(descriptor: int, file: Path, options: ReadOptions) -> dict[int, int]:
    """Build the offsets of a pack that has no `.idx`, from the key in each record's header."""
    found = list(_walk(descriptor, file, options))
    by_id = dict(found)
    if len(by_id) < len(found) or max(by_id, default=0) >= 2**63:
        return dict(enumerate(offset for _, offset in found))
    return dict(sorted(by_id.items()))


def _walk(descriptor: int, file: Path, options: ReadOptions) -> Iterator[tuple[int, int]]:
    offset, size = 0, file.stat().st_size
    with progress(f"Finding the records of {file}, in bytes", size) as advance:
        while offset < size:
            try:
                record = read_record(descriptor, offset)
            except DamagedPackError as error:
                if not offset:
                    raise InputError(f"{file} is not a RecordIO pack: {error}") from None
                _cut_off(f"{file} is cut off or damaged at byte {offset:,} of {size:,}", options)
                return
            yield record.id, offset
            advance(record.end - offset)
            offset = record.end
