"""Small data sets on disk, for the tests of the readers."""

import io
import struct

import numpy as np
from PIL import Image

from trainers.data.images.alignment import TEMPLATE
from trainers.data.open import open_set
from trainers.data.reading.problems import Problems
from trainers.data.reading.reader import ReadOptions

MAGIC = bytes.fromhex("0a23d7ce")


def picture(seed=0, side=8, format="PNG"):
    noise = np.random.default_rng(seed).integers(0, 256, (side, side, 3), np.uint8)
    Image.fromarray(noise).save(buffer := io.BytesIO(), format)
    return buffer.getvalue()


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def write_faces(root, names, side=8, seed=0):
    for number, name in enumerate(names):
        write(root / name, picture(seed + number, side))
    return root


def face_names(groups="AB", people=3, images=2):
    return [
        f"{g}/{g.lower()}{p}/{n}.png" for g in groups for p in range(people) for n in range(images)
    ]


def read(path, **keys):
    """The images and their protocol. Keys that are no `ReadOptions` are the format's own."""
    common = {key: keys.pop(key) for key in list(keys) if key in ReadOptions.__annotations__}
    return open_set(path, ReadOptions(format_keys=keys, **common))


def opened(path, **keys):
    return read(path, **keys)[0]


def all_problems(path, **options):
    problems = Problems(keep_going=True)
    images = opened(path, problems=problems, **options)
    return images, [problem.message for problem in problems.found]


def record(labels, image=b"", key=0):
    """As MXNet writes one: split wherever the magic number is at a multiple of four."""
    many = isinstance(labels, list)
    data = struct.pack("<IfQQ", len(labels) if many else 0, 0 if many else labels, key, 0)
    data += (np.array(labels, "<f4").tobytes() if many else b"") + image
    parts = [b""]
    for start in range(0, len(data), 4):
        if data[start : start + 4] == MAGIC:
            parts.append(b"")
        else:
            parts[-1] += data[start : start + 4]
    kinds = [0] if len(parts) == 1 else [1, *[2] * (len(parts) - 2), 3]
    return b"".join(
        MAGIC + struct.pack("<I", kind << 29 | len(part)) + part + bytes(-len(part) % 4)
        for kind, part in zip(kinds, parts, strict=True)
    )


def write_pack(folder, records):
    """`records` holds (key, labels, image), in the file's order."""
    content, index = b"", ""
    for key, labels, image in records:
        index += f"{key}\t{len(content)}\n"
        content += record(labels, image, key)
    write(folder / "train.idx", index)
    return write(folder / "train.rec", content)


POINTS = 1.5 * TEMPLATE + 10
