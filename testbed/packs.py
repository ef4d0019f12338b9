"""Writes RecordIO packs in BUPT's format."""

import io
import struct
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from PIL import Image

from trainers.data.images.recordio import MAGIC
from trainers.data.open import open_synthetic
from trainers.data.synthetic.population import SyntheticSettings

_DISTINCT_FACES = 300


def write_pack(folder: Path, images: Iterable[tuple[str, int, int, bytes]]) -> Path:
    """Each image has a name, an identity, a race code and its encoded bytes."""
    pack = folder / "train.rec"
    with (
        pack.open("wb") as records,
        pack.with_suffix(".idx").open("w") as index,
        pack.with_suffix(".lst").open("w") as listed,
    ):
        for key, (name, identity, race, image) in enumerate(images, 1):
            index.write(f"{key}\t{records.tell()}\n")
            listed.write(f"{name}\t{identity}\t{race}\n")
            data = struct.pack("<IfQQ", 0, identity, key, 0) + image
            records.write(MAGIC + struct.pack("<I", len(data)) + data + bytes(-len(data) % 4))
    return pack


def pack_drawn_faces(folder: Path, images: int, identities: int, side: int) -> Path:
    """A few faces as JPEGs, repeated. They do not show their identities."""
    jpegs = []
    faces = open_synthetic(SyntheticSettings.model_validate({}), "speed")
    for pixels in faces.read(np.arange(_DISTINCT_FACES), side):
        Image.fromarray(pixels).save(buffer := io.BytesIO(), "JPEG", quality=95)
        jpegs.append(buffer.getvalue())
    people = enumerate(number * identities // images for number in range(images))
    return write_pack(
        folder, ((f"p{who}/{n}.jpg", who, who % 4, jpegs[n % len(jpegs)]) for n, who in people)
    )
