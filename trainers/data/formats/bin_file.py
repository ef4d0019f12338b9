"""Reads insightface's verification sets, such as lfw.bin, cfp_fp.bin and agedb_30.bin."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from analysis.errors import InputError
from analysis.protocols.base import Protocol
from analysis.protocols.pair_list import PairList
from trainers.data.formats.bin_pickle import index_bin, read_string
from trainers.data.formats.pair_lists import usable_pairs
from trainers.data.image_set import ImageSet
from trainers.data.images.encoded import EncodedImages
from trainers.data.reading.checking import checked_set, label_images
from trainers.data.reading.reader import Format, ReadOptions


@dataclass(frozen=True, eq=False)
class BinImages(EncodedImages):
    """A source whose images are the byte strings at `offsets` in a `.bin` file."""

    offsets: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.offsets)

    def encoded(self, index: int) -> bytes:
        with self.location.open("rb") as stream:
            return read_string(stream, int(self.offsets[index]))


def _read(path: Path, options: ReadOptions) -> tuple[ImageSet, Protocol]:
    if options.protocol == "all_pairs":
        raise InputError(
            f"{path} names no identities, so it has only its own pairs. It can be a test set "
            "without `protocol: all_pairs`."
        )
    offsets, mated = index_bin(path)
    people = [
        f"pair {pair}" + ("" if same else end) for pair, same in enumerate(mated) for end in "ab"
    ]
    labels = replace(label_images(people), identified=False)
    images, kept = checked_set(BinImages(path.absolute(), offsets), labels, options)
    published = PairList(np.arange(len(offsets)).reshape(-1, 2))
    return images, usable_pairs(published, labels, kept, options.problems)


BIN = Format("bin", lambda path: path.suffix.lower() == ".bin" and path.is_file(), _read)
